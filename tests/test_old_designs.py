"""Every design and method, as commits ae21c35 and ba2f9ad stored it. The archives are never made again.

The large layers of the first one's networks were frozen at repeating values, so that it packs small.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from stored_answers import STORED, answers

import mindeye_mem as mm


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    for number in STORED:
        shutil.unpack_archive(Path(__file__).parent / f"runs/format-{number}-designs.tar.xz", folder / str(number))
    return folder


@pytest.mark.parametrize(("number", "name"), [(number, name) for number, names in STORED.items() for name in names])
def test_a_stored_run_gives_its_stored_answers(number, name, unpacked, monkeypatch):
    monkeypatch.chdir(unpacked / str(number))
    expected = np.load("expected.npz")
    for kind, found in answers(name).items():
        np.testing.assert_allclose(found, expected[f"{name} {kind}"], atol=1e-4, rtol=1e-4, err_msg=kind)


@pytest.mark.parametrize("name", ["2/cross-validation", "3/cross-validation", "3/memory-study"])
def test_a_stored_result_loads_and_reports_again(name, unpacked):
    result = mm.load(unpacked / name)
    assert 0 < result.score <= 1
    assert result.verdict.splitlines()[0][:30] in result.report("again").read_text()
