"""Training and predicting from the command line: what may and may not change a result, and bad input."""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mindeye_mem as mm
from mindeye_mem.weights import read_weights


def weights(name):
    return Path("runs", name, "model.safetensors").read_bytes()


def edited(study, change):
    shutil.copytree(study, "copy")
    betas = np.load("copy/betas.npy")
    change(betas, pd.read_csv("copy/events.tsv", sep="\t"))
    np.save("copy/betas.npy", betas)
    return "copy"


def scramble_test_trials(betas, events):
    betas[events["split"] == "test"] = 1000 * np.random.default_rng(0).normal(size=betas.shape[1])


@pytest.mark.parametrize(
    "command",
    [
        "train --memory rr",
        "train --memory attention --control other_run",
        "train --memory filter --control future",
        "train --memory filter --design ridge",
    ],
)
def test_test_trials_never_reach_the_weights(cli, study, quick, command):
    cli(*command.split(), *quick, "--model_name", "a")
    cli(*command.split(), *quick, "--model_name", "b", "--data_path", edited(study, scramble_test_trials))
    assert weights("a") == weights("b")


def test_test_trials_never_reach_pretraining(cli, study):
    for name, data in {"a": study, "b": edited(study, scramble_test_trials)}.items():
        cli("pretrain", "--data_path", data, "--preset", "tiny", "--max_steps", 8, "--model_name", name)
    assert weights("a") == weights("b")


@pytest.mark.draws
def test_runs_repeat_and_are_never_overwritten(cli, quick):
    assert "chance" in cli("train", *quick, "--model_name", "mine")
    before = weights("mine")
    assert "never overwritten" in cli("train", *quick, "--model_name", "mine", "--seed", 1, status=2)
    cli("train", "--config", "runs/mine/config.toml")
    cli("train", "--config", "runs/mine/config.toml", "--seed", 1)
    assert before == weights("mine") == weights("tiny-rr-1") != weights("tiny-rr-2")
    made = {path.name for path in Path("runs/mine").iterdir()}
    assert {"log.jsonl", "metrics.json", "report.html", "curves.png", "pictures.png", "checkpoints"} < made


@pytest.mark.draws
def test_a_python_fit_repeats_from_the_command_line(cli):
    train, valid, _ = mm.split(mm.simulate(trials=200, voxels=10, image_size=8, subj=[2, 5]), valid_fraction=0.2)
    mm.Decoder("tiny", max_steps=5).fit(train[20:], valid).save("runs/mine")
    cli("train", "--config", "runs/mine/config.toml")
    assert weights("mine") == weights("tiny-rr-1")
    figures = json.loads(Path("runs/tiny-rr-1/metrics.json").read_text())["figures"]
    assert {(row["subject"], row["split"], row["simulated"]) for row in figures} == {
        (2, "test", True),
        (5, "test", True),
    }


def test_predictions_need_no_stimuli_and_no_later_trials(cli, study, quick):
    cli("train", *quick, "--context", "past", "--model_name", "mine")
    cli("predict", "runs/mine", "--out", "test.npz")
    cli("predict", "runs/mine", "--data_path", study, "--split", "all", "--out", "all.npz")
    Path("early").mkdir()
    np.save("early/betas.npy", np.load(study / "betas.npy")[:90])
    pd.read_csv(study / "events.tsv", sep="\t")[["run"]][:90].to_csv("early/events.tsv", sep="\t", index=False)
    cli("predict", "runs/mine", "--data_path", "early", "--split", "all", "--out", "early.npz")
    test, every, early = (np.load(f"{name}.npz") for name in ("test", "all", "early"))
    assert test["image"].shape == (len(test["trial"]), 3, 8, 8)
    assert 0 <= test["image"].min() < test["image"].max() <= 1
    for key in ("embedding", "image"):
        np.testing.assert_allclose(test[key], every[key][test["trial"]], atol=1e-5)
        np.testing.assert_allclose(early[key], every[key][:90], atol=1e-5)


@pytest.mark.parametrize(
    "flags",
    [
        "--num_epochs 1 --batch_size 5000 --memory cat --norm batch",
        "--num_epochs 2 --lr_scheduler_type linear --precision bf16 --grad_accum 3 --gradient_checkpointing",
        "--max_steps 3 --design mindeye2 --memory rr --precision bf16 --gradient_checkpointing --blurry_weight 0",
        "--max_steps 3 --precision fp16 --clip_grad_norm 1 --use_image_aug --ema --n_samples_save 2 --valid_fraction 0",
    ],
)
@pytest.mark.draws
def test_short_runs(cli, quick, flags):
    cli("train", *quick, *flags.split())
    assert np.isfinite(mm.load(next(Path("runs").iterdir())).log["train/loss"]).all()


def test_adapting_to_a_new_subject(cli, quick):
    cli(
        "simulate",
        "--out",
        "nsd",
        "--layout",
        "nsd",
        "--trials",
        200,
        "--voxels",
        20,
        "--image_size",
        8,
        "--subj",
        1,
        2,
        5,
    )
    cli("train", *quick, "--data_path", "nsd", "--subj", 1, 2, "--model_name", "two")
    adapt = ["train", *quick, "--init_from", "runs/two", "--freeze", "loaded"]
    cli(*adapt, "--data_path", "nsd", "--subj", 5, "--model_name", "fifth")
    cli(*adapt, "--model_name", "stranger")  # also numbered 1, but with other voxels
    source = read_weights(Path("runs/two/model.safetensors"))
    for name, subject in {"fifth": 5, "stranger": 1}.items():
        adapted = read_weights(Path("runs", name, "model.safetensors"))
        changed = {key for key in adapted if key not in source or not adapted[key].equal(source[key])}
        assert changed == {f"memory.input.subject.{subject}.{part}" for part in ("weight", "bias")}
    assert "knows subject 1, 2, not 5" in cli("predict", "runs/two", "--subj", 5, "--out", "x.npz", status=2)


def test_trained_trials_are_recognised_in_any_arrangement(cli):
    both = mm.simulate(trials=100, voxels=10, image_size=8, subj=[1, 2], test_fraction=0)
    both.recording.timeline["split"], early = "", both.table["trial"] < 80
    mm.Decoder("tiny", max_steps=1).fit(both[early], out="run").report(both[~early])
    own = Path("run/metrics.json").read_text()

    cli("predict", "run", "--subj", 2, "--out", "second.npz")
    assert np.load("second.npz")["trial"].tolist() == list(range(80, 100))
    cli("eval", "run", "--subj", 2, "--split", "all", "--metrics", "psnr")
    assert pd.read_csv("run/eval-1/trials.csv")["trial"].tolist() == list(range(80, 100))
    assert Path("run/metrics.json").read_text() == own


def test_the_other_nsd_test_set_can_be_scored(cli):
    cli("simulate", "--out", "nsd", "--layout", "nsd", "--trials", 900, "--voxels", 5, "--image_size", 8)
    shutil.copytree("nsd/wds/subj01/new_test", "nsd/wds/subj01/test")
    with tarfile.open("nsd/wds/subj01/new_test/0.tar") as new, tarfile.open("nsd/wds/subj01/test/0.tar", "w") as old:
        for member in new.getmembers()[: 4 * 30]:
            old.addfile(member, new.extractfile(member))
    cli("train", "--data_path", "nsd", "--preset", "tiny", "--max_steps", 1, "--test_set", "test", "--model_name", "a")
    assert "30 trials" in cli("predict", "runs/a", "--out", "x.npz")
    assert "90 trials" in cli("predict", "runs/a", "--test_set", "new_test", "--out", "x.npz")


def truncate(path):
    Path(path).write_bytes(Path(path).read_bytes()[:-40])


def poke(row, value):
    betas = np.load("copy/betas.npy")
    betas[row, 3] = value
    np.save("copy/betas.npy", betas)


@pytest.mark.parametrize(
    ("damage", "flags", "cause"),
    [
        (lambda: Path("copy/betas.npy").unlink(), "", "no betas"),
        (lambda: truncate("copy/betas.npy"), "", "betas.npy"),
        (lambda: truncate("copy/stimuli/00007.png"), "", "00007.png"),
        (lambda: Path("copy/stimuli/00007.png").unlink(), "", "00007.png"),
        (lambda: Path("copy/events.tsv").unlink(), "", "no pictures"),
        (lambda: np.save("copy/betas.npy", np.ones((399, 40))), "", "399 trials"),
        (lambda: poke(17, np.nan), "", "trial 17"),
        (lambda: poke(18, np.inf), "", "trial 18"),
        (lambda: Path("c.toml").write_text("num_epoch = 3"), "--config c.toml", "num_epochs"),
        (None, "--epochs 3", "--epochs"),
        (None, "--memory lstm", "attention"),
        (None, "--image_encoder ./absent", "absent"),
        (None, "--vae copy", "VAE"),
        (None, "--init_from copy/betas.npy", "betas.npy"),
        (None, "--freeze nothing", "backbone"),
    ],
)
def test_bad_input_is_refused_before_training(cli, study, quick, damage, flags, cause):
    shutil.copytree(study, "copy")
    if damage:
        damage()
    assert cause in cli("train", *quick, "--data_path", "copy", *flags.split(), status=2).splitlines()[-1]
    assert not Path("runs").exists()


def test_a_huge_file_is_refused_from_its_header(cli):
    with Path("betas.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    assert "above the limit" in cli("inspect", "--data_path", "betas.npy", status=2)


@pytest.mark.draws
def test_names_stay_text(cli, study, quick):
    shutil.copytree(study, "copy")
    events = pd.read_csv("copy/events.tsv", sep="\t")
    name = events["stim_file"][events["split"] == "test"].iloc[0]
    Path("copy/stimuli", name).rename("copy/stimuli/=1+1.png")
    events.replace(name, "=1+1.png").to_csv("copy/events.tsv", sep="\t", index=False)
    cli("train", *quick, "--data_path", "copy", "--model_name", "<img src=x>[a]")
    cli("eval", "runs/<img src=x>[a]", "--metrics", "ssim", "--out", "scores", "--sensitivity", "map.npy")
    assert "<img src=x" not in Path("scores/report.html").read_text()
    assert np.load("map.npy").shape == (40,)
    assert "'=1+1.png" in set(pd.read_csv("scores/trials.csv")["image"])


def test_help_imports_no_torch():
    code = "import sys; from mindeye_mem.cli import parser; parser().format_help(); assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_checkpoints_by_the_clock(cli, quick):
    for name, minutes in {"often": 1e-9, "seldom": 60}.items():
        cli("train", *quick, "--ckpt_minutes", minutes, "--ckpt_keep", 99, "--model_name", name)
    counts = [len(list(Path("runs", name, "checkpoints").iterdir())) for name in ("often", "seldom")]
    assert counts[0] > 5
    assert counts[1] == 1


def test_validation_comes_at_its_interval_and_at_the_end(cli, quick):
    cli("train", *quick, "--valid_interval", 3, "--model_name", "mine")
    assert mm.load("runs/mine").log.dropna(subset="valid/loss")["epoch"].tolist() == [3, 4]


@pytest.mark.parametrize(("scope", "reaches_back"), [("session", True), ("run", False)])
def test_history_scope(scope, reaches_back):
    trials = mm.simulate("strong", trials=400, voxels=20, image_size=8)
    encoding = mm.Ridge("tiny", lag_filter=True, history_scope=scope, standardise_runs=False).fit(trials)
    second_run = trials[trials.table["run"] == 2]
    before = encoding.predict(second_run).image
    trials.recording.betas[: second_run.rows[0]] += 5
    assert np.array_equal(encoding.predict(second_run).image, before) != reaches_back


def test_an_unsaved_decoders_report_outlives_it_and_can_be_added_to():
    train, _, test = mm.split(mm.simulate(trials=200, voxels=10, image_size=8))
    ridge = mm.Ridge("tiny").fit(train)
    page = ridge.report(test, metrics="pixcorr")
    assert ridge.path.exists()
    ridge.report(test, page.parent, metrics="ssim")
    del ridge
    assert page.parent == Path("report-1")
    assert "pixcorr" in (page.parent / "metrics.json").read_text()
