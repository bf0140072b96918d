"""Runs that earlier releases wrote must open whole. The folders in `runs/` are never regenerated."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import mindeye_mem as mm
from mindeye_mem.train import updater
from mindeye_mem.weights import read_weights


@pytest.fixture(params=[1, 2, 3], autouse=True)
def old_runs(request, empty_folder):
    shutil.copytree(Path(__file__).parent / f"runs/format-{request.param}", ".", dirs_exist_ok=True)


def test_old_runs_give_their_old_results():
    test = mm.load("decoder").split().test
    results = dict.fromkeys(["decoder", "ridge", "siamese"], lambda run: run.predict(test).image)
    results |= dict.fromkeys(["generator", "corrector"], lambda run: run.generate(test))
    results["pretraining"] = lambda run: run.evaluate(test)["value"]
    results["encoding"] = lambda run: run.identify(test)["probability"]
    results["gallery"] = lambda run: run.identify(test, "study/stimuli")["probability"]
    for name, expected in np.load("expected.npz").items():
        np.testing.assert_allclose(
            results[name](mm.load(name.replace("gallery", "encoding"))), expected, atol=1e-4, err_msg=name
        )


@pytest.mark.parametrize("old_runs", [1], indirect=True)
def test_format_1_still_ranks_by_the_plain_cosine(capsys):
    decoder = mm.load("decoder")
    test = decoder.split().test
    figures = decoder.evaluate(test).query("scored == 'single trials'").set_index("metric")["value"]
    assert figures["brain_to_image_top1"] == figures["cosine_brain_to_image_top1"]
    assert figures["image_to_brain_top1"] == figures["cosine_image_to_brain_top1"]
    best = decoder.identify(test, top=1)["picture"]
    assert (best == [test.stimuli.name(image) for image in test.images]).mean() == figures["brain_to_image_top1"]
    assert decoder.identify(test)["probability"].isna().all()
    assert "not calibrated" in capsys.readouterr().err


@pytest.mark.draws
def test_an_old_checkpoint_resumes(cli, monkeypatch):
    """Its last five steps move a weight by up to 0.02. They were taken in fp32."""
    monkeypatch.setattr(updater, "cpu_has_bf16", lambda: False)
    finished = Path("decoder/model.safetensors").rename("finished.safetensors")
    shutil.rmtree(max(Path("decoder/checkpoints").iterdir()))
    assert "from step 7 " in cli("train", "--config", "decoder/config.toml", "--resume_from_ckpt")
    torch.testing.assert_close(
        read_weights(Path("decoder/model.safetensors")), read_weights(finished), atol=1e-4, rtol=0
    )


def test_resuming_a_finished_closed_form_changes_no_answer(cli):
    test = mm.load("ridge").split().test
    before = mm.load("ridge").predict(test).image
    cli("train", "--config", "ridge/config.toml", "--resume_from_ckpt")
    assert np.array_equal(mm.load("ridge").predict(test).image, before)


def test_a_run_without_its_split_is_refused():
    Path("ridge/split.tsv").unlink()
    with pytest.raises(mm.InputError, match=r"split\.tsv is missing"):
        mm.load("ridge")


@pytest.mark.parametrize("old_runs", [2], indirect=True)
def test_format_2_gives_probabilities_only_for_a_gallery_that_holds_the_picture():
    encoding = mm.load("encoding")
    test = encoding.split().test
    assert encoding.identify(test, test)["probability"].isna().all()
    assert encoding.identify(test, test, absent=0).equals(encoding.identify(test))


@pytest.mark.parametrize("old_runs", [2], indirect=True)
def test_format_2_keeps_its_crop_and_its_split(cli):
    """`wide` was fitted from memory, on pictures of 6 x 10 that come in blocks."""
    wide, expected = mm.load("wide"), np.load("wide.npz")
    test = wide.split().test
    np.testing.assert_allclose(wide.identify(test)["score"], expected["score"], atol=1e-3)
    with pytest.raises(mm.InputError, match="drift"):  # that split cuts through the blocks
        wide.evaluate(test)
    assert "drift" in cli("train", "--config", "wide/config.toml", "--model_name", "again", status=2)
    assert np.array_equal(mm.load("again").split().test.rows, test.rows)
    assert not (wide.save("shared").path / "data").exists()
