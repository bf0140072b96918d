"""Decoding a run as a whole: what each context may read, and what must give no gain. The studies are simulated."""

import numpy as np
import pandas as pd
import pytest

import mindeye_mem as mm

WEIGHTS = {-1: 0.4, 0: 1, 1: 0.7}


def study(labels=None, weights=WEIGHTS, seed=0, onsets=None):
    """Eight runs of 60 trials and six labels. The last two runs are the test."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(6, size=480) if labels is None else labels
    runs = np.arange(480) // 60
    steps = np.arange(480) if onsets is None else onsets // 2
    lags = np.where(runs[:, None] == runs, steps[:, None] - steps, 99)
    mixing = sum(weight * (lags == lag) for lag, weight in weights.items())
    betas = mixing @ (0.35 * rng.normal(size=(6, 30)))[labels] + rng.normal(size=(480, 30))
    events = pd.DataFrame({"run": runs, "label": labels, "split": np.where(runs < 6, "train", "test")})
    return betas, events if onsets is None else events.assign(onset=onsets)


def fitted(betas, events, **settings):
    return mm.Encoding(**settings).fit(mm.split(mm.read(betas=betas, events=events)).train, target="label")


def probabilities(model, betas, events):
    test = mm.read(betas=betas, events=events)[360:]
    return model.predict(test).filter(like="probability of").to_numpy()


@pytest.fixture(scope="module")
def models():
    return {context: fitted(*study(), context=context) for context in ("auto", "past", "none")}


def test_a_wider_context_decodes_better(models):
    betas, events = study()
    right = {
        name: probabilities(model, betas, events)[np.arange(120), events["label"][360:]]
        for name, model in models.items()
    }
    assert right["auto"].mean() > right["past"].mean() > right["none"].mean()
    assert [model.choices["context"][1] for model in models.values()] == ["run", "past", "none"]


@pytest.mark.parametrize(("context", "reached"), [("auto", range(25, 38)), ("past", range(30, 38)), ("none", [30])])
def test_a_response_reaches_only_the_trials_that_its_context_allows(models, context, reached):
    betas, events = study()
    changed = betas.copy()
    changed[390] = betas[0]
    moved = np.abs(probabilities(models[context], changed, events) - probabilities(models[context], betas, events))
    assert {30} <= set(np.flatnonzero(moved.max(1) > 1e-6)) <= set(reached)
    assert (moved[31].max() > 1e-3) == (context != "none")


def test_the_end_of_a_run_is_no_neighbour_of_the_next(models):
    betas, events = study()
    changed = betas.copy()
    changed[419] = betas[0]
    assert np.allclose(*(probabilities(models["auto"], one, events)[60:] for one in (betas, changed)), atol=1e-6)


def test_true_labels_and_the_choice_of_trials_change_no_answer(models):
    betas, events = study()
    whole = probabilities(models["auto"], betas, events)
    wrong = events.assign(label=np.r_[events["label"][:360], np.roll(events["label"][360:], 7)])
    assert np.array_equal(probabilities(fitted(betas, wrong), betas, wrong), whole)
    some = models["auto"].predict(mm.read(betas=betas, events=events)[365:480:9])
    assert np.allclose(some.filter(like="probability of"), whole[5::9], atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_baseline_for_each_run_is_no_gain_from_the_neighbours(seed):
    betas, events = study(weights={0: 1}, seed=seed)
    betas += 2 * np.random.default_rng(9).normal(size=(8, 30))[events["run"]]
    model = fitted(betas, events)
    result = model.result(mm.read(betas=betas, events=events)[360:])
    assert model.choices["standardised"][1]
    assert result.gain["low"][0] <= 0
    assert "z-scoring each run where that helped" in result.methods


@pytest.mark.parametrize("gaps", [[2, 2, 4, 2, 6], [2, 2, 2, 30]], ids=["dropped rows", "rests"])
def test_the_trace_follows_the_onsets(gaps):
    betas, events = study(weights={0: 1, 2: 0.7}, onsets=np.resize(gaps, 480).cumsum())
    trials = mm.read(betas=betas, events=events)
    trace = mm.cross_validate(mm.Encoding(context="none"), trials, target="label", folds=4).earlier.set_index("lag")
    assert np.allclose(trace["weight"][[1, 2]], [0, 0.7], atol=0.2)


def test_a_result_names_features_by_their_trials_and_keeps_numbered_labels():
    betas, events = study(weights={0: 3})
    trials = mm.read(betas=betas, events=events.assign(label=5 * events["label"]))
    features = np.random.default_rng(0).normal(size=(6, 4))[events["label"]]
    result = mm.cross_validate(mm.Encoding(), trials, target=features, folds=2, lags=0)
    assert np.array_equal(features[result.trials["true"]], features)
    assert np.array_equal(result.posterior.idxmax(axis=1), result.trials["decoded"])

    result = mm.cross_validate(mm.Encoding(), trials, target="label", folds=2, lags=0)
    pd.testing.assert_series_equal(mm.load(result.save("saved")).maps()["preferred"], result.maps()["preferred"])


def test_lags_follow_the_onsets_across_rests_and_dropped_rows():
    gaps = np.random.default_rng(1).choice([2, 2, 12], 480)
    betas, events = study(onsets=gaps.cumsum())
    model = fitted(betas, events)
    run_model = model._fitted.linear[1].run_model
    assert np.allclose(run_model.lag_weights[1:4] / run_model.own_weight, list(WEIGHTS.values()), atol=0.15)

    after_a_rest = 360 + np.flatnonzero(gaps[361:415] == 12)[0] + 1
    kept = np.arange(480) != after_a_rest - 1
    without = probabilities(model, betas[kept], events[kept].reset_index(drop=True))
    assert np.allclose(without[after_a_rest - 361], probabilities(model, betas, events)[after_a_rest - 360], atol=0.05)


def test_a_saved_run_keeps_every_context(models):
    betas, events = study()
    test = mm.read(betas=betas, events=events)[360:]
    before = models["auto"].result(test).gain
    after = mm.load(models["auto"].save("kept").path).result(test).gain
    pd.testing.assert_frame_equal(before, after)
    alone = models["none"].evaluate(test)["value"][0]
    assert before.set_index("context")["score"]["none"] == pytest.approx(alone)


@pytest.mark.parametrize("order", ["random", "blocks", "fixed"])
def test_without_a_trace_the_order_gives_no_gain(order):
    labels = {
        "random": None,
        "blocks": np.random.default_rng(0).integers(6, size=96).repeat(5),
        "fixed": np.arange(480) % 6,
    }
    for seed in range(3):
        betas, events = study(labels[order], {0: 1}, seed)
        assert fitted(betas, events).choices["context"][1] == "none"


def test_standardised_runs_do_not_give_away_that_each_label_comes_once():
    rng = np.random.default_rng(0)
    labels = np.concatenate([rng.permutation(8) for _ in range(60)])
    betas = 0.3 * rng.normal(size=(8, 30))[labels] + rng.normal(size=(480, 30))
    trials = mm.read(betas=betas, events=pd.DataFrame({"label": labels, "run": np.arange(480) // 8}))
    model = mm.Encoding(standardise_runs=True).fit(trials, target="label")
    assert model.choices["context"][1] == "none"


def test_cross_validation_gives_a_row_for_each_context():
    betas, events = study()
    result = mm.cross_validate(mm.Encoding(), mm.read(betas=betas, events=events), target="label", folds=4)
    assert result.gain["context"].tolist() == ["run", "past", "none"]
    assert result.gain["score"][0] == pytest.approx(result.score)
    assert result.gain["low"][0] > 0
    assert "Does using it help decoding? Yes" in result.verdict
    right = result.trials["true"] == result.trials["decoded"]
    assert abs(result.posterior.max(axis=1).mean() - right.mean()) < 0.05
    assert (result.voxels["r2"] > result.voxels["r2_alone"]).mean() > 0.8


def test_pictures_gain_where_the_neighbours_are_in_another_split(capsys):
    trials = mm.simulate("null", trials=900, voxels=60, image_size=8, drift=0, noise=0.5, carry_over=0.8)
    train, valid, test = mm.split(trials, test_fraction=0.2)
    decoders = [mm.Decoder("tiny", num_epochs=8, context=context).fit(train, valid) for context in ("auto", "none")]
    with_run, alone = (
        one.evaluate(test, "pixcorr").drop_duplicates("metric").set_index("metric")["value"] for one in decoders
    )
    for metric in ("brain_to_image_top1", "cosine_brain_to_image_top1", "pixcorr"):
        assert with_run[metric] > alone[metric]
    decoders[0].live()
    assert "waiting for one more trial" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: mm.Ridge(context="run"), "needs an encoding model"),
        (lambda: mm.Encoding(context="past", standardise_runs=True), "reads a whole run"),
    ],
)
def test_a_context_that_cannot_be_honoured_is_refused(make, cause):
    with pytest.raises(mm.InputError, match=cause):
        make().fit(mm.simulate(trials=40, voxels=4, image_size=4))


def test_real_angles_gain(real_data):
    angles = mm.cross_validate(
        mm.Encoding(), mm.read(real_data / "angles", subj=4), target="angle", period=360, folds=4
    )
    assert angles.gain["value"][0] > 2
