"""`identify` and the closed forms, as a user meets them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mindeye_mem as mm
from mindeye_mem._examples import small_clip
from mindeye_mem.cli import main
from mindeye_mem.targets import frozen
from mindeye_mem.targets.features import load_features


@pytest.fixture(scope="module")
def run(study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    flags = ["--preset", "tiny", "--design", "encoding", "--output_dir", str(folder), "--model_name", "encoding"]
    assert main(["train", "--data_path", str(study), *flags]) == 0
    return folder / "encoding"


def test_the_table_agrees_with_the_report(cli, run):
    cli("identify", run, "--out", "found.csv")
    found, scored = pd.read_csv("found.csv"), pd.read_csv(run / "trials.csv")
    assert list(found) == ["subject", "trial", "rank", "picture", "score", "probability"]
    assert found["rank"].tolist() == [1, 2, 3, 4, 5] * len(scored)
    assert found.query("rank == 1")["picture"].tolist() == scored["retrieved"].tolist()
    assert (found.groupby("trial")["probability"].diff().dropna() <= 0).all()


def test_new_trials_need_no_labels(cli, run, study):
    Path("new").mkdir()
    shutil.copy(study / "betas.npy", "new")
    pd.read_csv(study / "events.tsv", sep="\t")[["session", "run"]].to_csv("new/events.tsv", sep="\t", index=False)
    gallery = ["--gallery", study / "stimuli", "--split", "all", "--top", 1]
    cli("identify", run, *gallery, "--out", "labelled.csv")
    cli("identify", run, *gallery, "--data_path", "new", "--out", "unlabelled.csv")
    assert Path("labelled.csv").read_text() == Path("unlabelled.csv").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gallery", "empty"], "Found no pictures"),
        (["--gallery", "missing"], "is not a folder"),
        (["--gallery", "broken"], "Cannot read the picture"),
        (["--top", 0], "1 picture or more"),
    ],
)
def test_a_bad_gallery_is_named(cli, run, flags, message):
    for name in ("empty", "broken"):
        Path(name).mkdir()
    Path("broken/cat.jpg").write_bytes(b"")
    assert message in cli("identify", run, *flags, "--out", "found.csv", status=2)
    assert not Path("found.csv").exists()


@pytest.mark.parametrize("estimator", [mm.Decoder, mm.Encoding, mm.Ridge])
def test_test_betas_move_nothing_that_is_stored(estimator):
    trials = mm.simulate("strong", trials=500, voxels=20, image_size=8)
    train, valid, test = mm.split(trials, valid_fraction=0.12)
    settings = {"memory": "filter", "standardise_runs": True, "max_steps": 3}
    first = estimator("tiny", **settings).fit(train, valid, out="first")
    trials.recording.betas[test.rows] *= -50
    second = estimator("tiny", **settings).fit(train, valid, out="second")
    for name in ("model", "linear", "join"):
        assert (first.path / f"{name}.safetensors").read_bytes() == (second.path / f"{name}.safetensors").read_bytes()


def test_each_subject_is_fitted_as_if_alone():
    options = {"trials": 300, "image_size": 8}
    first, second = mm.simulate(subj=1, voxels=30, **options), mm.simulate(subj=4, voxels=70, **options)
    both, alone = mm.split(mm.combine([first, second])), mm.split(second)
    together = mm.Encoding("tiny").fit(both.train)
    expected = mm.Encoding("tiny").fit(alone.train).identify(alone.test, top=1)
    found = together.identify(both.test, top=1).query("subject == 4")
    assert np.allclose(found["probability"], expected["probability"], atol=0.01)
    assert [len(together.r2(subject)) for subject in (1, 4)] == [30, 70]


def test_probabilities_are_calibrated():
    train, _, test = mm.split(mm.simulate("null", trials=4500, voxels=128, image_size=8, drift=2, test_fraction=0.5))
    best = mm.Encoding("tiny", memory="none").fit(train).identify(test, top=1)
    sure = best["probability"].between(0.7, 0.9).to_numpy()
    assert sure.sum() > 100
    assert abs((best["picture"] == test.images.astype(str))[sure].mean() - best["probability"][sure].mean()) < 0.08


def test_a_network_that_knows_more_gets_a_say():
    """The encoding model is starved of trials, and the network starts from one that had plenty."""
    train, valid, test = mm.split(mm.simulate("null", trials=2000, voxels=64, image_size=8, drift=1), 0.1)
    source = mm.Decoder("tiny", memory="none").fit(train, valid)
    few = train[:30]
    warm = mm.Decoder("tiny", memory="none", init_from=source.path, max_steps=1, max_lr=1e-6).fit(few, valid)
    assert warm.choices["network_ranks"][1]
    assert warm.choices["network_share"][1] > 0.5
    assert warm.evaluate(test)["value"][0] > mm.Encoding("tiny").fit(few).evaluate(test)["value"][0] + 0.1


def test_an_unreachable_default_network_is_refused(monkeypatch):
    monkeypatch.setattr(frozen, "load_features", lambda name, _: load_features(name.replace("resnet", "absent")))
    with pytest.raises(mm.InputError, match="prepare.*--feature_net none"):
        mm.Encoding("small", image_encoder=small_clip()).fit(mm.simulate(trials=40, voxels=5))


@pytest.mark.parametrize(("trials", "repeats"), [(4, 1), (12, 6), (12, 1), (40, 20)])
def test_very_small_studies_train(trials, repeats):
    study = mm.simulate(trials=trials, repeats=repeats, voxels=3, image_size=4)
    found = mm.Decoder("tiny", max_steps=1).fit(study).identify(study, top=100)
    totals = found.groupby("trial")["probability"].sum(min_count=1)
    assert totals.isna().all() if trials < 10 else np.allclose(totals, 1)  # too few trials calibrate nothing
