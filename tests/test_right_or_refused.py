"""Under default settings a number is right, or it is refused with its cause."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import NearestCentroid
from sklearn.svm import LinearSVC

import mindeye_mem as mm

rng = np.random.default_rng(0)
PICTURES = rng.integers(0, 256, (50, 4, 4)).astype(np.uint8)
PATTERNS = (PICTURES.reshape(50, 16) / 255 - 0.5) @ rng.normal(size=(16, 40))
SHOWN = np.append(rng.permutation(120) % 40, rng.permutation(30) % 10 + 40)
BETAS = PATTERNS[SHOWN] + rng.normal(size=(150, 40))
EVENTS = pd.DataFrame(
    {"session": 1 + (SHOWN >= 40), "stim_index": SHOWN, "split": np.where(SHOWN < 40, "train", "test")}
)


def parts(betas=BETAS):
    """The first session trains, and the second tests on ten new pictures."""
    return mm.split(mm.read(betas=betas, events=EVENTS, stimuli=PICTURES.repeat(2, 1).repeat(2, 2)))


def second_session(change):
    return parts(np.vstack([BETAS[:120], change(BETAS[120:])])).test


def right_and_claimed(best, trials):
    return (best["picture"] == trials.images.astype(str)).mean(), best["probability"].mean()


def labelled(labels, runs, signal=0.0, **columns):
    rng = np.random.default_rng(1)
    number = pd.factorize(np.asarray(labels))[0]
    betas = rng.normal(size=(len(labels), 30)) + signal * rng.normal(size=(number.max() + 1, 30))[number]
    return mm.read(betas=betas, events=pd.DataFrame({"label": labels, "run": runs, **columns}))


@pytest.fixture(scope="module")
def encoding():
    return mm.Encoding("tiny").fit(parts().train)


@pytest.mark.parametrize("kind", [mm.Encoding, mm.Ridge])
def test_a_gallery_may_lack_the_picture(kind):
    train, _, test = mm.split(mm.simulate("null", trials=900, voxels=150, image_size=8, repeats=1, drift=0))
    model = kind("tiny").fit(train)
    lacking = model.identify(test[10:], gallery=test[:10], top=1)
    assert (lacking["probability"] > 0.9).mean() < 0.05
    assert lacking["none_of_these"].mean() > 0.7
    assert model.identify(test[:10], gallery=test[:10], top=1)["none_of_these"].mean() < 0.3
    assert model.live(gallery=test[:10])(test[20].betas).ranking["none_of_these"][0] > 0.5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda betas: betas * 1000, "another scale"),
        (lambda betas: betas / 1000, "another scale"),
        (lambda betas: betas + 50, "another scale"),
        (lambda betas: betas * (np.arange(40) >= 15), "15 of the 40 voxels"),
    ],
)
def test_a_session_that_cannot_be_read(encoding, change, cause, capsys):
    test = second_session(change)
    for use in (encoding.identify, encoding.predict, encoding.evaluate):
        with pytest.raises(mm.InputError, match=cause):
            use(test)
    live = encoding.live(gallery=test, absent=0)
    last = [live(betas) for betas in test.betas][-1]
    assert np.allclose(last.ranking["probability"], 0.1)
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["baseline", "noise"])
def test_a_session_that_differs_less_is_not_overrated(encoding, kind):
    extra = 2.5 * np.random.default_rng(0).normal(size=(1 if kind == "baseline" else 30, 40))
    test = second_session(lambda betas: betas + extra)
    right, claimed = right_and_claimed(encoding.identify(test, top=1), test)
    assert claimed < right + 0.05


def test_broken_trials_do_no_harm():
    betas = BETAS + 1000
    betas[[5, 125]] = 0
    train, _, test = parts(betas)
    best = mm.Encoding("tiny").fit(train).identify(test, top=1)
    assert 5 not in train.rows
    assert right_and_claimed(best, test)[0] > 0.9
    assert best["probability"][5] < 0.15


def test_a_standardised_run_of_one_picture():
    rng = np.random.default_rng(0)
    shown, run = np.append(rng.permutation(240) % 8, [3] * 24), np.arange(264) // 24
    betas = PATTERNS[shown] + rng.normal(size=(264, 40)) + rng.normal(size=(11, 40))[run]
    trials = mm.read(betas=betas, stimuli=PICTURES, events=pd.DataFrame({"run": run, "stim_index": shown}))
    model = mm.Encoding("tiny", standardise_runs=True).fit(trials[:240])
    with pytest.raises(mm.InputError, match="mostly one picture"):
        model.identify(trials[240:], trials[:240])
    unlabelled = model.identify(mm.read(betas=betas[240:]), trials[:240], top=1, absent=0)
    assert unlabelled["probability"].mean() < 0.3
    live = model.live(gallery=trials[:240], top=1, absent=0)
    assert np.mean([live(trial).ranking["probability"][0] for trial in betas[240:]][12:]) < 0.3


def test_a_standardised_run_of_one_label_is_judged_whole_whichever_trials_are_asked_for():
    rng = np.random.default_rng(0)
    shown, run = np.append(rng.permutation(240) % 8, [3] * 24), np.arange(264) // 24
    betas = PATTERNS[shown] + rng.normal(size=(264, 40)) + rng.normal(size=(11, 40))[run]
    train = mm.read(betas=betas[:240], events=pd.DataFrame({"run": run, "label": shown})[:240])
    model = mm.Encoding(standardise_runs=True).fit(train, target="label")
    new_run = mm.read(betas=betas[240:])
    few = model.predict(new_run[:4])["probability"]
    assert np.allclose(few, model.predict(new_run)["probability"][:4], atol=1e-5)
    assert few.max() < 0.3


def test_what_was_trained_on_is_left_out_or_marked(encoding):
    train, _, test = parts()
    whole = mm.Trials(train.recording, np.arange(150))
    assert encoding.evaluate(whole)["value"].equals(encoding.evaluate(test)["value"])
    with pytest.raises(mm.InputError, match="would be too good"):
        encoding.evaluate(whole[:120])
    assert "fitted on" in mm.table(encoding.report(train, "report").parent)["Scored"][0]


def test_what_an_earlier_run_learned_is_known_after_it_is_gone():
    trials = mm.simulate(trials=200, voxels=20, image_size=8)
    mm.Decoder("tiny", max_steps=1).fit(trials[:60], out="first")
    mm.Decoder("tiny", max_steps=1, init_from="first").fit(trials[60:120], out="second")
    shutil.rmtree("first")
    third = mm.Decoder("tiny", max_steps=1, init_from="second").fit(trials[120:150])
    assert third.evaluate(trials)["n"][0] == 50
    with pytest.raises(mm.InputError, match="learned from 120 of these trials"):
        mm.cross_validate(mm.Decoder("tiny", init_from="second"), trials)


@pytest.mark.parametrize("kind", [mm.Encoding, mm.Ridge])
def test_a_closed_form_learns_from_validation_trials(kind):
    train, _, test = parts()
    given, joined = kind("tiny").fit(train[:80], train[80:]), kind("tiny").fit(train)
    assert np.allclose(given.identify(test)["score"], joined.identify(test)["score"])
    assert given.evaluate(given.split().valid)["split"][0] == "valid (fitted on)"


def test_a_run_holds_no_betas():
    train, _, test = parts()
    model = mm.Encoding("tiny").fit(train, out="run").save("shared")
    files = [path for folder in ("run", "shared") for path in Path(folder).rglob("*") if path.is_file()]
    assert not any(train.betas[5].tobytes() in path.read_bytes() for path in files)
    assert np.array_equal(model.split().test.betas, test.betas)
    with pytest.raises(mm.InputError, match="no data with"):
        mm.load("shared").split()


@pytest.mark.parametrize("name", ["linear.safetensors", "scaler.safetensors", "mean_picture.npy", "split.tsv"])
def test_a_file_that_ends_in_zeros_is_refused(encoding, name):
    shutil.copytree(encoding.path, "copy")
    content = Path("copy", name).read_bytes()
    Path("copy", name).write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(mm.InputError, match=f"{name} is damaged"):
        mm.load("copy")


def test_wide_pictures_keep_their_sides():
    pictures = np.zeros((4, 18, 32), np.uint8)
    for picture, left in zip(pictures, [0, 3, 26, 29]):
        picture[:, left : left + 3] = 255
    shown = np.random.default_rng(0).permutation(120) % 4
    events = pd.DataFrame({"stim_index": shown, "run": np.arange(120) // 20})
    trials = mm.read(betas=3 * PATTERNS[shown] + BETAS[:120] / 3, stimuli=pictures, events=events)
    assert mm.Encoding("tiny").fit(trials[:100]).evaluate(trials[100:])["value"][0] == 1


def test_frequent_pictures_raise_chance():
    rng = np.random.default_rng(0)
    shown = np.where(rng.random(400) < 0.7, 0, rng.integers(4, size=400))
    events = pd.DataFrame({"stim_index": shown, "run": np.arange(400) // 40})
    trials = mm.read(betas=rng.normal(size=(400, 30)), stimuli=PICTURES, events=events)
    row = mm.Encoding("tiny").fit(trials[:240]).evaluate(trials[240:]).iloc[0]
    assert row["low"] < row["chance"] < row["high"]


def test_intervals_cover_when_runs_differ_in_quality():
    rng = np.random.default_rng(0)
    run = np.arange(124).repeat(36)
    shown = np.concatenate([rng.permutation(36) % 6 for _ in range(124)])
    betas = 0.4 * PATTERNS[shown] * np.exp(0.4 * rng.normal(size=124))[run, None] + rng.normal(size=(len(run), 40))
    trials = mm.read(betas=betas, stimuli=PICTURES, events=pd.DataFrame({"run": run, "stim_index": shown}))
    model = mm.Encoding("tiny", memory="none").fit(trials[:144])
    rows = pd.DataFrame([model.evaluate(trials[start : start + 144], []).iloc[0] for start in range(144, 4464, 144)])
    assert ((rows["low"] < rows["value"].mean()) & (rows["value"].mean() < rows["high"])).mean() >= 0.9


def test_equal_regions_seldom_differ():
    differ = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        label, pattern = rng.permutation(120) % 2, 0.2 * rng.normal(size=(2, 15))
        betas = np.tile(pattern[label], 2) + rng.normal(size=(120, 30))
        trials = mm.read(betas=betas, events=pd.DataFrame({"label": label, "run": np.arange(120) // 20}))
        result = mm.cross_validate(NearestCentroid(), trials, target="label", regions=np.repeat([1, 2], 15))
        differ += result.differences["low"][0] > 0
    assert differ <= 2


def test_sessions_with_their_own_labels():
    rng = np.random.default_rng(0)
    session = np.arange(160) // 80
    label = 2 * session + rng.integers(2, size=160)
    betas = rng.normal(size=(160, 30)) + 3 * rng.normal(size=(2, 30))[session]
    events = pd.DataFrame({"label": label, "session": session, "run": np.arange(160) // 20})
    row = mm.cross_validate(NearestCentroid(), mm.read(betas=betas, events=events), target="label").scores.iloc[0]
    assert row["chance"] == pytest.approx(0.5, abs=0.02)


def test_a_partly_fixed_order_has_no_p_value():
    trials = labelled(np.arange(144) // 4 % 2, np.arange(144) // 24, signal=1)
    result = mm.cross_validate(NearestCentroid(), trials, target="label", permutations=99)
    assert result.p_value is None
    assert "no p-value" in result.verdict
    assert result.scores["chance"][0] == pytest.approx(2 / 3)


def test_folds_that_leak_are_refused():
    blocks = labelled(np.random.default_rng(0).permutation(24).repeat(5) % 3, np.arange(120) // 30)
    with pytest.raises(mm.InputError, match="drift alone"):
        mm.cross_validate(NearestCentroid(), blocks, KFold(shuffle=True, random_state=0), target="label")
    twice = mm.read(betas=np.vstack([blocks.betas[:90], blocks.betas[:30]]), events=blocks.table[["label", "run"]])
    with pytest.raises(mm.InputError, match="in the data twice"):
        mm.cross_validate(NearestCentroid(), twice, target="label")


def test_scikit_learn_gets_the_labels_by_name():
    trials = labelled(np.random.default_rng(0).choice(["face", "house"], 80), np.arange(80) // 20, signal=1)
    assert mm.cross_validate(LinearSVC(class_weight={"face": 2, "house": 1}), trials, target="label").score > 0.9
    for target in ("label", trials.table["label"].str.len().to_numpy()):
        with pytest.raises(mm.InputError, match="need a classifier"):
            mm.cross_validate(Ridge(), trials, target=target)


def test_a_memory_that_gives_nan_is_named():
    class Undefined(mm.Memory):
        def read(self, current, past, mask, subject):
            return self.input(current - past.sum(1) / mask.sum(1, keepdim=True), subject)

    with pytest.raises(mm.MindEyeError, match="the memory .*Undefined"):
        mm.Decoder("tiny", memory=Undefined, num_epochs=1).fit(parts().train)


def test_a_split_by_hand_that_cuts_through_blocks_is_refused():
    shown = np.tile(np.arange(12), 2).repeat(10)
    events = pd.DataFrame({"run": np.arange(240) // 60, "stim_index": shown})
    drift = np.random.default_rng(0).normal(size=(240, 40)).cumsum(0)
    trials = mm.read(betas=drift, events=events, stimuli=PICTURES.repeat(2, 1).repeat(2, 2))
    held_out = np.arange(240) % 5 == 2
    with pytest.raises(mm.InputError, match="drift"):
        mm.Encoding("tiny").fit(trials[~held_out]).evaluate(trials[held_out])


def test_a_run_on_another_scale_is_refused_unless_runs_are_standardised():
    runs = np.arange(150) // 30
    betas = BETAS * np.where(runs == 1, 50, 1)[:, None]
    events = EVENTS.assign(run=runs)
    train, _, test = mm.split(mm.read(betas=betas, events=events, stimuli=PICTURES.repeat(2, 1).repeat(2, 2)))
    with pytest.raises(mm.InputError, match="times as much as the others"):
        mm.Ridge("tiny").fit(train)
    assert mm.Encoding("tiny", standardise_runs=True).fit(train).evaluate(test)["value"][0] > 0.5


SPREADS = {
    "angles near 0": (lambda rng: rng.normal(0, 35, 240), {"period": 360}),
    "two directions": (lambda rng: rng.normal(0, 15, 240) + 170 * (rng.random(240) < 0.3), {"period": 360}),
    "mostly one angle": (lambda rng: 45.0 * rng.integers(4, size=240) * (rng.random(240) < 0.3), {"period": 180}),
    "a long tail": (lambda rng: rng.lognormal(0, 0.8, 240), {"continuous": True}),
    "mostly the lowest rating": (lambda rng: 1.0 + rng.poisson(0.4, 240), {"continuous": True}),
}


@pytest.mark.parametrize("spread", SPREADS)
def test_a_weak_signal_is_no_worse_than_the_best_blind_guess(spread):
    rng = np.random.default_rng(0)
    draw, kind = SPREADS[spread]
    values = draw(rng)
    betas = 0.1 * np.outer(values / values.std(), rng.normal(size=40)) + 2 * rng.normal(size=(240, 40))
    trials = mm.read(betas=betas, events=pd.DataFrame({"run": np.arange(240) // 80, "value": values}))
    row = mm.cross_validate(mm.Encoding(memory="none"), trials, target="value", lags=0, **kind).scores.iloc[0]
    assert row["value"] < 1.05 * row["chance"]


@pytest.mark.parametrize(
    ("values", "code", "kind"),
    [
        (np.linspace(0, 179, 120), 999, {"period": 180}),
        (np.arange(120) * 3, -1, {"period": 360}),
        (np.arange(120) % 7 + 1, 9, {"continuous": True}),
        (np.linspace(0.3, 2, 120), -1, {"continuous": True}),
        (np.linspace(0, 100, 120), 888, {"continuous": True}),
    ],
)
def test_a_code_for_no_answer_is_refused(values, code, kind):
    answers = np.random.default_rng(0).permutation(np.where(np.arange(120) % 10 == 5, code, values))
    events = pd.DataFrame({"run": np.arange(120) // 40, "answer": answers})
    with pytest.raises(mm.InputError, match=f"--rows 'answer!={code}'"):
        mm.cross_validate(Ridge(), mm.read(betas=BETAS[:120], events=events), target="answer", **kind)
    answered = mm.read(betas=BETAS[:120], events=events, rows=f"answer!={code}")
    result = mm.cross_validate(Ridge(), answered, target="answer", **kind)
    assert len(result.trials) == 108
    assert any(note.startswith("12 of 120 trials are left out") for note in result.notes)


@pytest.mark.parametrize("factor", [1e-7, 0.02, 0.1])
def test_a_voxel_that_comes_alive_does_no_harm(encoding, factor):
    betas = BETAS.copy()
    betas[:120, 0] *= factor
    train, _, test = parts(betas)
    model = mm.Encoding("tiny").fit(train)
    assert model.evaluate(test, [])["value"][0] > encoding.evaluate(parts().test, [])["value"][0] - 0.08
    assert np.allclose(model.live()(betas[120]).image, model.predict(test[:1]).image, atol=1e-5)


def test_a_broken_test_trial_does_not_change_the_maps():
    betas = BETAS + 1000
    train, _, test = parts(betas)
    model = mm.Encoding("tiny").fit(train)
    betas[125] = 0
    assert abs(model.r2(trials=parts(betas).test).mean() - model.r2(trials=test).mean()) < 0.02


def test_features_go_by_the_names_of_their_pictures():
    shown = np.random.default_rng(0).permutation(50)
    names = [f"img{number:02}.png" for number in range(50)]
    events = pd.DataFrame({"run": np.arange(50) // 10, "stim_file": np.array(names)[shown]})
    trials = mm.read(betas=PATTERNS[shown], events=events)
    features = PICTURES.reshape(50, 16) / 255
    table = pd.DataFrame(features, names)
    table.to_csv("unnamed.csv")
    np.savez("named.npz", features=features, stim_file=names)
    np.savez("counted.npz", features=features[shown], trial=np.arange(50))
    for target in (table, "unnamed.csv", "named.npz", "counted.npz"):
        assert mm.cross_validate(Ridge(), trials, target=target).score > 0.9
    np.save("nameless.npy", features)
    with pytest.raises(mm.InputError, match="order of the trials or of those names"):
        mm.cross_validate(Ridge(), trials, target="nameless.npy")


@pytest.mark.parametrize("target", [[], ["--target", "kind"]])
def test_looking_at_a_run_does_not_change_it(target, cli):
    Path("s").mkdir()
    np.save("s/betas.npy", BETAS)
    np.save("s/stimuli.npy", PICTURES.repeat(2, 1).repeat(2, 2))
    EVENTS.assign(kind=SHOWN % 2, odd=np.arange(150) % 2).to_csv("s/events.csv", index=False)
    cli("train", "--data_path", "s", "--preset", "tiny", "--design", "encoding", "--model_name", "a", *target)
    own = {path: path.read_bytes() for path in Path("runs/a").iterdir()}
    listed = mm.table("runs/a")
    for looking in (["--split", "train"], ["--rows", "odd=1"]):
        cli("eval", "runs/a", *looking, *([] if target else ["--metrics", "pixcorr"]))
    assert all(path.read_bytes() == content for path, content in own.items())
    model = mm.load("runs/a")
    assert model.report(model.split().test).parent.name == "a"
    assert mm.table("runs/a").equals(listed)
