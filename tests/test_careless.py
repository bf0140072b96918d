"""What a careless but ordinary user does must not give a silently wrong score, or cost a file."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import mindeye_mem as mm
from mindeye_mem.errors import InputError


@pytest.fixture
def trials():
    return mm.simulate("null", trials=200, voxels=40, image_size=8, drift=0)


@pytest.fixture
def run(trials):
    """The study `s`, with no split column, and ridge on it in `r`."""
    Path("s").mkdir()
    np.savez("s/betas.npz", trials.betas)
    np.save("s/stimuli.npy", trials.stimuli.array)
    pd.DataFrame({"stim_index": trials.images}).to_csv("s/events.csv", index=False)
    return mm.Ridge("tiny").fit(mm.split(mm.read("s")).train, out="r")


def saved(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


@pytest.mark.parametrize("change", [np.float16, lambda x: x.round(2), lambda x: (x - x.mean(0)) / x.std(0)])
@pytest.mark.parametrize("folder", ["s", "elsewhere"])
def test_resaved_betas_keep_their_split(cli, trials, run, change, folder):
    shutil.copytree("s", "elsewhere")
    np.savez(f"{folder}/betas.npz", change(trials.betas))
    assert "have changed since training" in cli("eval", "r", "--data_path", folder, "--metrics", "psnr", "--out", "e")
    assert saved("e")["figures"][0]["n"] == 20
    assert "have changed" in saved("e")["verdict"]


def test_other_betas_in_the_runs_own_file_keep_its_split(cli, trials, run):
    np.savez("s/betas.npz", np.random.default_rng(0).normal(size=(200, 40)))
    assert "20 trials" in cli("predict", "r", "--out", "x.npz")


def test_another_scale_is_refused(cli, trials, run, capsys):
    np.save("raw.npy", 300 * trials.betas[::-1])
    assert "another scale" in cli("predict", "r", "--data_path", "raw.npy", "--out", "x.npz", status=2)
    run.live()(300 * trials.betas[0])
    assert "another scale" in capsys.readouterr().err
    assert "Warning" not in cli("eval", "r", "--metrics", "psnr")
    assert json.loads(Path("r/run.json").read_text())["files"]["betas"] == "betas.npz"


def test_changed_pictures_are_refused(cli, trials, run):
    np.save("s/stimuli.npy", 255 - trials.stimuli.array)
    assert "other pictures" in cli("eval", "r", "--metrics", "psnr", status=2)


def test_every_way_of_scoring_leaves_out_what_was_learned(trials, capsys):
    decoder = mm.Decoder("tiny", max_steps=1).fit(trials[:120], trials[120:160])
    for score in (decoder.evaluate, decoder.lag_effects, decoder.plot_retrievals, decoder.report):
        capsys.readouterr()
        score(trials[140:])
        said = capsys.readouterr().err
        assert "Leaving out 20 of these 60 trials" in said
        assert "also occur in training" in said


@pytest.mark.draws
def test_a_pool_of_one_is_no_score(trials, run, capsys):
    one = trials[trials.images == trials.images[0]]
    assert run.evaluate(one).query("metric.str.contains('top')")["value"].isna().all()
    assert "split by run" in capsys.readouterr().err
    assert "too few to score" in run.report(one).read_text()


def test_equal_pixels_are_one_picture(trials):
    Path("stimuli").mkdir()
    for trial, image in enumerate(trials.images):
        (stamp := PngInfo()).add_text("Creation Time", str(trial))
        Image.fromarray(trials.stimuli.array[image]).save(f"stimuli/{trial}.png", pnginfo=stamp)
    events = pd.DataFrame({"stim_file": [f"{trial}.png" for trial in range(200)]})
    assert len(set(mm.read(betas=trials.betas, events=events, stimuli="stimuli").images)) == 67


def test_split_settings_are_followed_and_recorded(cli):
    cli("simulate", "--out", "two", "--trials", 900, "--voxels", 4, "--image_size", 4)
    train, valid, _ = mm.split(mm.read("two", num_sessions=1, valid_fraction=0.4))
    assert set(train.table["session"]) == {1}
    assert len(valid) / (len(train) + len(valid)) == pytest.approx(0.4, abs=0.01)

    first = mm.Ridge("tiny").fit(*mm.split(mm.read("two", valid_fraction=0.4), 0.01)[:2], out="first")
    assert "valid_fraction = 0.01" in Path("first/config.toml").read_text()
    again = mm.split(mm.read("two", split_file="first/split.tsv"))
    assert np.array_equal(again.valid.rows, first.split().valid.rows)
    assert len(mm.split(mm.read("two"), test_fraction=0.5).test) == 450


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("inspect --demo --mask m.nii", "--mask cannot apply"),
        ("compare --demo --betas b.npy", "--betas cannot apply"),
        ("inspect --data_path s --test_set test", "--test_set cannot apply"),
        ("inspect --data_path s --split_file r/split.tsv --num_sessions 1", "num_sessions cannot apply"),
        ("eval --true a --reconstructions b --pool 5", "--pool applies to a run"),
    ],
)
def test_settings_that_cannot_apply_are_refused(cli, run, flags, cause):
    assert cause in cli(*flags.split(), status=2)


def test_voxels_with_some_nan_can_be_dropped(cli, trials, run):
    betas = trials.betas
    betas[[3, 150], [5, 6]] = np.nan
    np.savez("s/betas.npz", betas)
    cli("train", "--data_path", "s", "--preset", "tiny", "--design", "encoding", "--drop_nan_voxels")
    cli("eval", "runs/tiny-filter-1", "--metrics", "psnr")
    assert np.flatnonzero(mm.load("runs/tiny-filter-1").r2() == 0).tolist() == [5, 6]


def test_a_block_design_is_not_called_a_gain_from_history():
    from mindeye_mem.analysis.arms import apart_from_repeats
    from mindeye_mem.eval.statistics import Sampling

    again = np.arange(600) % 6 > 0
    hits = {"none": np.zeros((1, 600)), "rr": again[None] * 1.0, "rr, other runs": np.zeros((1, 600))}
    assert "own picture in their window" in apart_from_repeats(hits, Sampling(np.arange(600) // 6), again, ["rr"])


@pytest.mark.parametrize(
    "command",
    [
        "predict r --out s/betas.npz",
        "predict r --out r/../link/betas.npz",
        "predict r --out hard.npz",
        "identify r --out s/events.csv",
        "eval r --metrics psnr --sensitivity s/stimuli.npy",
    ],
)
def test_no_command_writes_over_its_input(cli, run, command):
    Path("link").symlink_to("s")
    os.link("s/betas.npz", "hard.npz")
    before = {path: path.read_bytes() for path in Path("s").iterdir()}
    assert "never overwritten" in cli(*command.split(), status=2)
    assert before == {path: path.read_bytes() for path in Path("s").iterdir()}


@pytest.mark.draws
def test_a_second_eval_adds_to_the_first(cli, run):
    for metric in ("ssim", "psnr"):
        cli("eval", "r", "--metrics", metric)
    assert {"ssim", "psnr"} < {row["metric"] for row in saved("r")["figures"]} & set(pd.read_csv("r/trials.csv"))
    assert "SSIM" in Path("r/report.html").read_text()
    cli("eval", "r", "--metrics", "psnr", "--split", "train", "--out", "r")
    assert "ssim" in {row["metric"] for row in saved("r/earlier-1")["figures"]}


@pytest.mark.draws
def test_a_moved_run_finds_its_data(cli, trials, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    ridge = mm.Ridge("tiny").fit(trials[:150], out="~/old").save("~/copy", data=True)
    assert ridge.report(trials[150:], "~/report") == Path.cwd() / "report/report.html"
    shutil.rmtree("old")
    Path("copy").rename("new")
    cli("eval", "new", "--metrics", "psnr")
    cli("train", "--config", "new/config.toml")
    assert Path("tiny-none-1/model.safetensors").read_bytes() == Path("new/model.safetensors").read_bytes()
    assert not Path("~").exists()


def test_misuse_in_python_gets_a_message(trials, run):
    parts = mm.split(trials)
    for misuse, cause in [
        (lambda: mm.read(trials.betas), "ndarray for a path"),
        (lambda: mm.read(betas=[[1, 2], [3]]), "inhomogeneous"),
        (lambda: mm.read("s", events=5), "events are of type int"),
        (lambda: mm.load(run), "run is of type Ridge"),
        (lambda: mm.split("s"), "Expected Trials, not str"),
        (lambda: mm.combine(trials.betas), "takes a list"),
        (lambda: mm.simulate(100), "scenario is 100"),
        (lambda: mm.compare(trials, None), "`out`.* NoneType"),
        (lambda: mm.score(trials, trials), "array is expected"),
        (lambda: mm.Decoder(trials), "preset is of type Trials"),
        (lambda: mm.Decoder("tiny").fit(*parts), "`out`.* Trials"),
        (lambda: mm.Decoder("tiny").fit(parts), "not Split"),
        (lambda: mm.Decoder("tiny").fit(trials.betas, trials.images), "not ndarray"),
        (lambda: mm.Generator().fit(trials), "fitted Decoder or Generator"),
        (lambda: trials["train"], "Give positions"),
        (lambda: trials[200], "200 is out of bounds"),
        (lambda: trials[0.5], "Give positions"),
        (lambda: trials[:, :3], "Give positions"),
        (lambda: run.predict(trials.betas), "not ndarray"),
        (lambda: run.predict(parts), "not Split"),
        (lambda: run.identify(trials, gallery=trials.stimuli.array), "gallery is of type ndarray"),
        (lambda: run.evaluate(trials, metrics=None), "Unknown metric None"),
        (lambda: run.evaluate(trials, pool="all"), "pool is 'all'"),
        (lambda: run.report(trials, out=5), "path is of type int"),
        (lambda: run.save("r/copy"), "the run's own folder"),
        (lambda: run.sensitivity(trials, out=trials), "map's file is of type Trials"),
        (lambda: run.live()(trials[0]), "array is expected"),
        (lambda: run.live(trials), "this decoder's subjects"),
    ]:
        with pytest.raises(mm.InputError, match=cause):
            misuse()
    assert len(mm.read(betas=torch.ones(9, 3, requires_grad=True))) == 9


def in_a_process(arguments, before="", **environment):
    code = f"import sys, mindeye_mem.commands; from mindeye_mem.cli import main; {before}\nsys.exit(main(sys.argv[1:]))"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's limit on a process's data")
def test_what_cannot_fit_under_a_cap_is_refused(quick):
    cap = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))"
    np.lib.format.open_memmap("betas.npy", "w+", "f4", (30_000, 30_000), True)  # sparse; by columns, so read whole
    for arguments, size in [
        (["inspect", "--data_path", "betas.npy"], "30,000 x 30,000"),
        (["train", *quick, "--width", 32768, "--precision", "fp32"], "parameters and needs 32.2 GiB"),
    ]:
        done = in_a_process(arguments, cap)
        assert done.returncode == 2, done.stderr
        assert size in done.stderr
        assert "limit of 2.0 GiB" in done.stderr


def test_too_many_trials_are_refused_from_the_header(cli):
    with Path("betas.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (3 * 10**6, 9)})
    assert "3,000,000 trials" in cli("inspect", "--data_path", "betas.npy", status=2)


def test_an_unusable_gpu_is_refused_unless_the_cpu_is_asked_for(quick):
    train, absent = ["train", *quick, "--max_steps", 1], {"CUDA_VISIBLE_DEVICES": "99"}
    refused = in_a_process(train, **absent)
    assert (refused.returncode, "pip install" in refused.stderr, "--cpu" in refused.stderr) == (2, True, True)
    assert in_a_process([*train, "--cpu"], **absent).returncode == 0


def test_a_fault_of_the_network_is_not_called_a_lost_rank(quick):
    said = in_a_process(
        ["train", *quick], WORLD_SIZE="2", RANK="0", LOCAL_RANK="0", MASTER_ADDR="127.0.0.1", MASTER_PORT="none"
    ).stderr
    assert "could not connect" in said
    assert "MASTER_PORT=none" in said
    assert "resume" not in said


def test_scores_never_go_into_another_run_or_result(cli, run):
    mm.Encoding("tiny").fit(run.split().train, out="other").report(run.split().test, metrics="psnr")
    cli("cross-validate", "--data_path", "s", "--preset", "tiny", "--folds", 2, "--lags", 0, "--out", "folds")
    for folder in ("other", "folds"):
        before = saved(folder)
        assert "never overwritten" in cli("eval", "r", "--metrics", "psnr", "--out", folder, status=2)
        assert saved(folder) == before
    shutil.copytree("s", "unread")
    assert "a study's events" in cli("table", "other", "--out", "unread/events.csv", status=2)


def test_two_models_of_one_column_do_not_share_a_report():
    rng = np.random.default_rng(0)
    events = pd.DataFrame({"label": rng.choice(["a", "b"], 200), "hand": [0, 1] * 100, "run": np.arange(200) // 20})
    train, _, test = mm.split(mm.read(betas=rng.normal(size=(200, 10)), events=events))
    mm.Encoding(memory="none").fit(train, target="label").report(test, "scores", split_by="hand")
    mm.Encoding(standardise_runs=True).fit(train, target="label").report(test, "scores")
    assert {row["scored"] for row in saved("scores")["figures"]} == {"single trials"}
    assert len(saved("scores/earlier-1")["figures"]) == 3


def test_the_commands_say_whose_trials_they_use_and_how(cli):
    cli("simulate", "--out", "two", "--subj", 1, 2, "--trials", 200, "--voxels", 20, "--image_size", 8)
    printed = cli("train", "--data_path", "two", "--preset", "tiny", "--design", "encoding", "--model_name", "one")
    assert "Single trials: subject 1" in printed
    assert "made from all its trials" in cli("generate", "runs/one", "--out", "together")
    assert "made from all its trials" not in cli("generate", "runs/one", "--out", "each", "--no-average_repeats")


def test_a_curve_that_was_not_logged_is_refused():
    with pytest.raises(InputError, match="The log has no 'top1'"):
        mm.plot_curves(pd.DataFrame({"epoch": [1], "train/loss": [1.0]}), "top1")


def test_reading_one_of_several_subjects_is_said(cli):
    cli("simulate", "--out", "two", "--subj", 1, 2, "--trials", 60, "--voxels", 5, "--image_size", 8)
    assert "subject 1, of 2" in cli("inspect", "--data_path", "two")
