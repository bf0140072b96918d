"""Every design and method, as commit ae21c35 stored it. The archive is never made again.

Its networks' large layers were frozen at repeating values, so that it packs small.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from stored_answers import STORED, answers


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-2")
    shutil.unpack_archive(Path(__file__).parent / "runs/format-2-designs.tar.xz", folder)
    return folder


@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_gives_its_stored_answers(name, unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)
    expected = np.load("expected.npz")
    for kind, found in answers(name).items():
        np.testing.assert_allclose(found, expected[f"{name} {kind}"], atol=1e-4, rtol=1e-4, err_msg=kind)
