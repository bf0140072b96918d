"""Planted traces, values, groups and maps come back; and a study without pictures goes through every command."""

import json
import pickle
import runpy
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_1samp
from sklearn.linear_model import RidgeCV

import mindeye_mem as mm
from mindeye_mem.errors import InputError
from mindeye_mem.targets.kinds import with_target

PAST = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/past.py"))


@pytest.mark.parametrize("kind", PAST["KINDS"])
def test_planted_weights_come_back(kind):
    weights = np.array([-0.27, -0.27, 0.15, 0.15])
    first = pd.DataFrame([PAST["trace"](kind, weight, seed).iloc[0] for seed, weight in enumerate(weights)])
    assert (first["lag"] == 1).all()
    assert ((first["low"] < weights) & (weights < first["high"])).sum() >= 3  # one in twenty intervals misses
    assert abs((first["weight"] - weights).mean()) < 0.04


def test_drift_and_drawing_without_replacement_leave_no_trace():
    tables = [PAST["trace"](kind, 0, seed) for kind in ("labels", "angles") for seed in range(6)]
    assert sum(table["trace"].any() for table in tables) <= 1
    assert abs(np.mean([table["weight"].mean() for table in tables])) < 0.015


def test_a_glm_that_mixes_both_neighbours_is_no_trace():
    trials, arguments = PAST["simulated"]("angles", 0, seed=0)
    betas = trials.betas + 0.3 * (np.roll(trials.betas, 1, 0) + np.roll(trials.betas, -1, 0))
    mixed = mm.read(betas=betas, events=trials.table[["run", "value"]])
    earlier = mm.cross_validate(mm.Encoding(memory="none"), mixed, folds=2, **arguments).earlier.set_index("lag")
    assert earlier["low"][[1, -1]].min() > 0.1
    assert not earlier["trace"].any()


def test_the_real_angles(real_data):
    trials = mm.read(real_data / "angles", subj=[1, 2, 3])
    result = mm.cross_validate(mm.Encoding(memory="none"), trials, target="angle", period=360, folds=5)
    peer = mm.cross_validate(RidgeCV(np.logspace(0, 6, 13)), trials, target="angle", period=360, folds=5)
    group = result.earlier.query("subject == 'group'").set_index("lag")
    assert result.score < peer.score - 3
    assert group["high"][1] < 0
    assert abs(group["weight"][-1]) < 0.08


def write_person(folder, seed, shape=(3, 4, 2)):
    """The first half of the masked voxels follows an angle and a category, in both tasks. The rest is noise."""
    rng = np.random.default_rng(seed)
    mask = np.ones(shape, bool)
    mask[0, 0] = False
    events = pd.DataFrame({"run": np.arange(160) // 20 + 1, "angle": rng.uniform(-90, 90, 160).round(1)})
    events["category"] = rng.choice(["face", "=house", "tool"], 160)
    events["task"] = np.where(events["run"] % 2, "see", "imagine")
    tuned = np.cos(2 * np.radians(events[["angle"]].to_numpy() - rng.uniform(-90, 90, 11)))
    betas = 100 + rng.normal(size=(160, mask.sum()))
    betas[:, :11] += 2 * tuned + rng.normal(size=(3, 11))[pd.factorize(events["category"])[0]]
    folder.mkdir(parents=True)
    np.save(folder / "betas.npy", betas)
    events.to_csv(folder / "events.tsv", sep="\t", index=False)
    in_first_half = np.zeros(shape, np.uint8)
    in_first_half[mask] = np.arange(mask.sum()) < 11
    for name, volume in {"mask": mask, "tuned": in_first_half, "other": mask & ~in_first_half.astype(bool)}.items():
        nibabel.Nifti1Image(volume.astype(np.uint8), np.diag([2, 2, 2, 1])).to_filename(folder / f"{name}.nii.gz")


@pytest.fixture
def people():
    for number, shape in enumerate([(3, 4, 2), (4, 4, 2), (3, 5, 2)], 1):
        write_person(Path(f"study/sub-0{number}"), number, shape)
    return "study"


@pytest.mark.draws
def test_a_group_with_regions_of_their_own(people, cli):
    regions = ["study/sub-{subject}/tuned.nii.gz", "study/sub-{subject}/other.nii.gz"]
    flags = ["--subj", "all", "--target", "angle", "--period", "180", "--by", "task", "--lags", "2", "--out", "result"]
    cli("cross-validate", "--data_path", people, *flags, "--regions", *regions)
    saved = json.loads(Path("result/metrics.json").read_text())
    scores = pd.DataFrame(saved["figures"]).set_index(["scored", "subject"])
    each = scores.loc["single trials"].drop("group")
    group = scores.loc["single trials", "group"]
    assert np.allclose([group["low"], group["high"]], ttest_1samp(each["value"], 0).confidence_interval())
    assert np.isclose(group["p"], ttest_1samp(each["value"] - each["chance"], 0, alternative="less").pvalue)
    assert scores["value"]["tuned", "group"] < 15 < 35 < scores["value"]["other", "group"]
    assert scores["n"]["trials with task = imagine", 2] == 80
    for table in ("differences", "earlier", "gain"):
        assert {row["subject"] for row in saved[table]} == {1, 2, 3, "group"}
    assert pd.read_csv("result/trials.csv")["decoded"].between(-90, 90).all()

    table = mm.table("result")
    assert table["Run"].tolist() == ["result"] * 3 + ["Mean"]
    assert np.isclose(table["Mean absolute error high"][3], group["high"])
    assert " to " in cli("table", "result")


def test_a_subject_alone_and_in_a_group_score_alike(people):
    settings = {"target": "category", "folds": 2, "lags": 0}
    together = mm.cross_validate(mm.Encoding(memory="none"), mm.read(people, subj=[1, 2]), **settings)
    alone = mm.cross_validate(mm.Encoding(memory="none"), mm.read(people, subj=2), **settings)
    assert together.trials.query("subject == 2").reset_index(drop=True).equals(alone.trials)


@pytest.mark.parametrize("target", ["category", "angle --period 180", "angle --continuous"])
def test_a_study_without_pictures_on_the_command_line(people, cli, target):
    data = ["--data_path", people, "--subj", 1, 2, "--test_rows", "run=7,8"]
    assert "group" in cli("train", *data, "--target", *target.split(), "--model_name", "mine")
    cli("predict", "runs/mine", "--out", "decoded.csv")
    cli("eval", "runs/mine", "--maps", "maps", "--split_by", "task")
    cli("train", "--config", "runs/mine/config.toml", "--model_name", "again")
    scored, decoded = (pd.read_csv(file)["decoded"] for file in ("runs/again/trials.csv", "decoded.csv"))
    assert len(decoded) == 80
    assert decoded.equals(scored)
    assert "is a target run" in cli("generate", "runs/mine", "--out", "pictures", status=2)

    r2 = nibabel.load("maps/sub-02/r2.nii.gz").get_fdata()
    tuned, other = (nibabel.load(f"study/sub-02/{name}.nii.gz").get_fdata() > 0 for name in ("tuned", "other"))
    assert r2[tuned].mean() > 0.1 > 0.02 > r2[other].mean()
    assert not r2[0, 0].any()


def test_a_model_of_labels_is_kept_and_refuses_what_it_cannot_score(people):
    study = mm.read(people, rows=["category!=tool"], test_rows=["run=7,8"])
    train, _, test = mm.split(study)
    model = mm.Encoding().fit(train, target="category")
    for again in (pickle.loads(pickle.dumps(model)), mm.load(model.save("kept").path)):
        assert again.predict(test).equals(model.predict(test))
    assert model.evaluate(study)["n"][0] == (test.table["category"] != "tool").sum()
    assert model.predict(study)["fitted_on"].sum() == len(train)
    with pytest.raises(mm.InputError, match="has not learned the label tool"):
        model.evaluate(mm.split(mm.read(people, test_rows=["run=7,8"])).test)


@pytest.mark.parametrize("order", ["sorted", "the same in each run"])
def test_values_that_follow_time_are_refused(order):
    values = np.arange(120.0) if order == "sorted" else np.arange(120.0) % 30
    events = pd.DataFrame({"size": values, "run": np.arange(120) // 30})
    trials = mm.read(betas=np.random.default_rng(0).normal(size=(120, 5)).cumsum(0), events=events)
    with pytest.raises(mm.InputError, match="order"):
        mm.cross_validate(mm.Encoding(), trials, target="size", continuous=True)


def test_a_planted_ceiling_and_planted_fields_land_on_their_voxels():
    from nilearn.plotting import plot_stat_map

    rng = np.random.default_rng(0)
    pictures = rng.random((400, 8, 8)).repeat(4, 1).repeat(4, 2)
    mask = rng.random((5, 4, 3)) < 0.6
    x, y, z = np.nonzero(mask)
    centres = np.column_stack([0.15 + x * 0.175, 0.2 + y * 0.2])  # the field follows the voxel's place
    ceilings = np.array([0.3, 0.6, 0.9])[z]
    along = (np.arange(32) + 0.5) / 32
    squares = (along - centres[:, :1, None]) ** 2 + (along[:, None] - centres[:, 1:, None]) ** 2
    signal = np.einsum("pyx,vyx->pv", pictures, np.exp(-squares / (2 * 0.07**2)))
    shown = rng.permutation(1200) % 400
    betas = signal[shown] + rng.normal(size=(1200, len(x))) * signal.std(0) * np.sqrt(1 / ceilings - 1)
    events = pd.DataFrame({"stim_index": shown, "run": np.arange(1200) // 100})
    trials = mm.read(betas=betas, events=events, stimuli=pictures, mask=nibabel.Nifti1Image(1.0 * mask, np.eye(4)))
    train, _, test = mm.split(trials, valid_fraction=0, test_fraction=0.25)

    voxels = mm.Encoding("tiny", memory="none").fit(train).maps(test, "maps")
    maps = {name: nibabel.load(f"maps/{name}.nii.gz").get_fdata()[x, y, z] for name in voxels}
    assert np.abs(maps["noise_ceiling"] - ceilings).max() < 0.1
    assert np.abs(np.column_stack([maps["x"], maps["y"]]) - centres).max() < 0.06
    assert 0.8 < np.median(maps["r2_of_ceiling"]) < 1.05
    assert set(pd.read_csv("maps/band.csv", index_col="number")["band"][maps["band"].astype(int)]) == {"pixels"}

    image = mm.as_map(mm.noise_ceiling(trials), trials)
    assert np.allclose(image.get_fdata()[x, y, z], maps["noise_ceiling"])
    assert len(plot_stat_map(image, bg_img=None, cut_coords=(2, 2, 1)).axes) == 3


def test_expected_responses_keep_the_betas_units_when_runs_are_standardised():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    runs = np.arange(400) // 50
    betas = 500 + 4 * labels[:, None] + rng.normal(size=(400, 10)) + 20 * rng.normal(size=(8, 10))[runs]
    trials = mm.read(betas=betas, events=pd.DataFrame({"label": labels, "run": runs}))
    first, second = mm.Encoding(standardise_runs=True).fit(trials, target="label").responses([0, 1])
    assert np.allclose(second - first, 4, atol=0.5)


def labelled(labels, subject=1, signal=3, **columns):
    codes = pd.factorize(np.asarray(labels))[0]
    rng = np.random.default_rng(subject)
    betas = signal * rng.normal(size=(codes.max() + 1, 10))[codes] + rng.normal(size=(len(codes), 10))
    events = pd.DataFrame({"label": labels, "run": np.arange(len(codes)) // 20, **columns})
    return mm.read(betas=betas, events=events, subj=subject)


def test_each_subject_chooses_among_their_own_labels():
    rng = np.random.default_rng(0)
    people = mm.combine([labelled(rng.choice(list(pair), 200), n) for n, pair in enumerate(["ab", "cd", "ef"], 1)])
    train, _, test = mm.split(people, test_fraction=0.4)
    model = mm.Encoding(memory="none").fit(train, target="label")
    scores = model.evaluate(test)
    assert (scores["value"] > 0.95).all()
    assert np.allclose(scores["chance"], 0.5)
    assert not model.predict(test).query("subject == 2")["probability of a"].any()


def test_a_subset_is_balanced_within_itself():
    """The betas tell only the task, and each task has a label that is usual in it."""
    rng = np.random.default_rng(0)
    task = rng.integers(2, size=400)
    label = np.where(rng.random(400) < 0.85, task, 1 - task)
    trials = labelled(task, task=task, usual=label)
    result = mm.cross_validate(mm.Encoding(), trials, target="usual", split_by="task", folds=3, lags=0)
    assert np.allclose(result.scores[["value", "chance"]][1:], 0.5, atol=0.03)


def test_a_model_of_some_labels_has_maps():
    trials = labelled(np.random.default_rng(0).choice(list("abcd"), 200))
    train, _, test = mm.split(trials[trials.table["label"] < "c"], test_fraction=0.3)
    model = mm.Encoding().fit(train, target="label")
    assert set(model.maps(test)["preferred"].dropna()) == {"a", "b"}
    with pytest.raises(mm.InputError, match="no column 'label'"):
        model.responses(mm.read(betas=trials.betas))


def test_feature_files_reach_their_own_trials():
    rows = np.eye(2)[np.random.default_rng(0).permutation(40) % 2]
    rows[0] = [0, 1]  # which is also pandas' header
    first, second = (labelled([0, 1] * 10, subject) for subject in (1, 2))
    both = mm.combine([first, second])
    both.recording.timeline["row_in_file"] = np.tile(np.arange(20)[::-1], 2)
    np.savetxt("rows.csv", rows, delimiter=",", fmt="%d")
    numbered, target = with_target(both, "rows.csv")
    assert np.array_equal(target.rows[numbered.images], rows.reshape(2, 20, 2)[:, ::-1].reshape(40, 2))

    pd.DataFrame(rows).rename_axis("item").to_csv("items.csv")
    with pytest.raises(mm.InputError, match="item counts the rows"):
        with_target(both, "items.csv")


def test_a_code_for_missing_is_no_value_and_errors_of_two_targets_have_no_mean():
    rng = np.random.default_rng(0)
    trials = labelled([0, 1] * 60, size=rng.random(120), weight=rng.random(120), coded=[999, *rng.random(119)])
    with pytest.raises(mm.InputError, match="holds 999"):
        mm.cross_validate(RidgeCV(), trials, target="coded", continuous=True)
    for name in ("size", "weight"):
        mm.cross_validate(RidgeCV(), trials, target=name, continuous=True).report(name)
    assert mm.table(["size", "weight"])["Run"].tolist() == ["size", "weight"]


def test_a_memory_study_keeps_its_report_if_the_trace_is_refused(tmp_path, monkeypatch):
    def refuse(*args, **settings):
        raise InputError("Every run has the same order.")

    monkeypatch.setattr("mindeye_mem.analysis.study_result.cross_validate", refuse)
    trials = mm.simulate(trials=300, voxels=20, image_size=8)
    study = mm.compare(trials, tmp_path / "study", "tiny", memories=["filter"], arms=[], seeds=1, max_steps=3)
    assert study.earlier.empty
    assert "cross-validation refuses: Every run has the same order." in (tmp_path / "study/report.html").read_text()
