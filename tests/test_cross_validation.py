"""Cross-validation on real data, beside nilearn; and that nothing of a held-out fold reaches its model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold, ShuffleSplit

import mindeye_mem as mm
from mindeye_mem.analysis.fit_fold import fit_fold
from mindeye_mem.settings.analysis import CrossValidationConfig
from mindeye_mem.targets.target import Pictures


def test_the_bars_are_significant(real_data):
    result = mm.cross_validate(mm.Encoding("tiny"), mm.read(real_data / "bars"), by="run", permutations=99)
    assert result.p_value == 0.01
    assert result.score > 0.3


@pytest.mark.draws
def test_haxby_from_the_scans(real_data, cli):
    cli("betas", real_data / "haxby", "--out", "study")
    cli("cross-validate", "--data_path", "study", "--target", "label", "--figures", "pdf", "--out", "result")
    assert pd.read_csv("result/trials.csv")["top1"].mean() > 0.6
    assert pd.read_csv("result/confusion.csv").groupby("true")["trials"].sum().tolist() == [12] * 8
    assert Path("result/figures/confusion-1.pdf").read_bytes().startswith(b"%PDF")
    assert "cross-validated" in cli("table", "result")


@pytest.mark.parametrize(
    ("estimator", "select_by"), [(mm.Encoding("tiny"), "r2"), (mm.Decoder("tiny", max_steps=3), "reliability")]
)
def test_a_held_out_run_never_reaches_the_model(estimator, select_by):
    source = mm.simulate("strong", trials=375, voxels=30, image_size=8)
    run, events = source.table["run"].to_numpy(), source.table[["run"]].assign(stim_index=source.images)
    fold, scores = (np.flatnonzero(~np.isin(run, [2, 4])), np.flatnonzero(np.isin(run, [2, 4]))), []
    for scale in (1, 50):
        betas = source.betas * np.where(run == 4, scale, 1)[:, None]
        trials = mm.read(betas=betas, stimuli=source.stimuli.array, events=events)
        held = fit_fold(estimator, trials, fold, Pictures(), CrossValidationConfig(voxels=20, select_by=select_by)).held
        scores.append(held.scores[run[fold[1]] == 2])
    np.testing.assert_allclose(*scores, atol=1e-4)


@pytest.mark.draws
def test_the_guides_first_example(real_data):
    Path("haxby").symlink_to(real_data / "haxby")
    cells = json.loads((Path(__file__).parents[1] / "nbs/guides/cross_validation.ipynb").read_text())["cells"]
    exec("".join(cells[1]["source"]).split("```python")[1].split("```")[0], names := {})
    assert names["result"].score > 0.75
    assert Path("haxby.pdf").exists()


def test_voxels_chosen_from_noise_find_nothing():
    events = pd.DataFrame({"run": np.arange(120) // 20, "label": np.random.default_rng(0).permutation(120) % 2})
    trials = mm.read(betas=np.random.default_rng(1).normal(size=(120, 2000)), events=events)
    result = mm.cross_validate(mm.Encoding("tiny"), trials, target="label", voxels=20, permutations=199)
    assert result.score < 0.65
    assert result.p_value > 0.05


def test_features_a_splitter_and_a_foreign_estimator(cli, study):
    trials = mm.read(study)
    np.save("features.npy", features := trials.stimuli.load(trials.images, 4).flatten(1).numpy())
    cli("cross-validate", "--data_path", study, "--target", "features.npy", "--by", "picture", "--out", "result")
    row = json.loads(Path("result/metrics.json").read_text())["figures"][0]
    assert row["low"] > 3 * row["chance"]
    result = mm.cross_validate(RidgeCV(), trials, GroupKFold(3), target=features)
    assert result.score > 3 * result.scores["chance"][0]
    assert result.trials["fold"].nunique() == 3
    with pytest.raises(mm.InputError, match="only once"):
        mm.cross_validate(RidgeCV(), trials, ShuffleSplit(9, random_state=0), target=features, permutations=9)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--by session", "1 different sessions"),
        ("--folds 1", "2 folds or more"),
        ("--target colour", "neither a file nor a column"),
        ("--split_by colour", "no column 'colour'"),
        ("--regions missing.nii", "Cannot read"),
        ("--select_by reliability", "--voxels"),
    ],
)
def test_bad_flags(cli, study, flags, cause):
    assert cause in cli("cross-validate", "--data_path", study, *flags.split(), "--out", "result", status=2)
    assert not Path("result").exists()


@pytest.mark.draws
def test_scores_split_by_a_column_and_their_table(cli, study):
    cli("train", "--data_path", study, "--preset", "tiny", "--design", "ridge", "--model_name", "=1+1")
    cli("eval", "runs/=1+1", "--split_by", "run", "--metrics", "pixcorr", "--figures", "svg")
    figures = pd.DataFrame(json.loads(Path("runs/=1+1/metrics.json").read_text())["figures"])
    top1 = figures[figures["metric"] == "brain_to_image_top1"].set_index("scored")
    by_run = top1.filter(like="run =", axis=0)
    assert np.average(by_run["value"], weights=by_run["n"]) == pytest.approx(top1["value"]["single trials"])
    assert list(Path("runs/=1+1/figures").glob("*.svg"))
    cli("table", "runs/=1+1", "--out", "a.csv", "a.tex", "a.md")
    assert pd.read_csv("a.csv")["Run"].tolist() == ["'=1+1"]
    assert ".tex" in cli("table", "runs/=1+1", "--out", "a.docx", status=2)
