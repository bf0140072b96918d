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
    results = dict.fromkeys(["decoder", "ridge", "siamese"], lambda run: run.predict(test).image)
    results |= dict.fromkeys(["generator", "corrector"], lambda run: run.generate(test))
    results["pretraining"] = lambda run: run.evaluate(test)["value"]
    results["encoding"] = lambda run: run.identify(test)["probability"]
    for name, expected in np.load("expected.npz").items():
        np.testing.assert_allclose(results[name](mm.load(name)), expected, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("old_runs", [1], indirect=True)
def test_format_1_still_ranks_by_the_plain_cosine(capsys):
    decoder = mm.load("decoder")
    test = decoder.split().test
    figures = decoder.evaluate(test).query("scored == 'single trials'").set_index("metric")["value"]
    assert figures["brain_to_image_top1"] == figures["cosine_brain_to_image_top1"]
    assert figures["image_to_brain_top1"] == figures["cosine_image_to_brain_top1"]
    best = decoder.identify(test, top=1)["picture"]
    assert (best == [test.stimuli.name(image) for image in test.images]).mean() == figures["brain_to_image_top1"]
    assert "not calibrated" in capsys.readouterr().err


def test_an_old_checkpoint_resumes(cli):
    finished = Path("decoder/model.safetensors").rename("finished.safetensors")
    shutil.rmtree(max(Path("decoder/checkpoints").iterdir()))
    assert "from step 7 " in cli("train", "--config", "decoder/config.toml", "--resume_from_ckpt")
    torch.testing.assert_close(
        read_weights(Path("decoder/model.safetensors")), read_weights(finished), atol=0.02, rtol=0
    )
