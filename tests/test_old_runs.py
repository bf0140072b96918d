"""Runs that earlier releases wrote must open whole. The folders in `runs/` are never regenerated."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import mindeye_mem as mm
from mindeye_mem.runs import FORMAT
from mindeye_mem.train.checkpoint import read_weights


@pytest.fixture(params=range(1, FORMAT + 1), autouse=True)
def old_runs(request, empty_folder):
    shutil.copytree(Path(__file__).parent / f"runs/format-{request.param}", ".", dirs_exist_ok=True)


def test_old_runs_give_their_old_results():
    test = mm.load("decoder").split().test
    found = {name: mm.load(name).predict(test).image for name in ("decoder", "ridge", "siamese")}
    found |= {name: mm.load(name).generate(test) for name in ("generator", "corrector")}
    found["pretraining"] = mm.load("pretraining").evaluate(test)["value"]
    for name, expected in np.load("expected.npz").items():
        np.testing.assert_allclose(found[name], expected, atol=1e-4, err_msg=name)


def test_an_old_checkpoint_resumes(cli):
    finished = Path("decoder/model.safetensors").rename("finished.safetensors")
    shutil.rmtree(max(Path("decoder/checkpoints").iterdir()))
    assert "from step 7 " in cli("train", "--config", "decoder/config.toml", "--resume_from_ckpt")
    torch.testing.assert_close(
        read_weights(Path("decoder/model.safetensors")), read_weights(finished), atol=0.02, rtol=0
    )
