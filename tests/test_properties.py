"""Seeded properties of history and splits, over many random designs."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mindeye_mem.data.history import past_rows
from mindeye_mem.data.making import combine, make_trials
from mindeye_mem.data.splitting import split

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


@st.composite
def designs(draw):
    rng, subjects = np.random.default_rng(draw(st.integers(0, 999))), []
    images, has_split = draw(st.integers(2, 300)), draw(st.booleans())
    for subject in range(draw(st.integers(1, 2))):
        lengths = draw(st.lists(st.integers(1, 90), min_size=1, max_size=8))
        run = np.repeat(np.arange(len(lengths)), lengths)
        columns = {"run": run, "session": run // draw(st.integers(1, 4)), "image": rng.integers(-1, images, len(run))}
        columns["split"] = rng.choice(["train", "train", "test"], len(run)) if has_split else ""
        subjects.append(make_trials(np.zeros((len(run), 1)), columns, subject=subject))
    return combine(subjects)


@seeded
@given(designs(), st.integers(1, 20), st.sampled_from(["session", "run"]), st.floats(0, 0.6))
def test_history_is_the_visible_past(trials, num_past, scope, fraction):
    train, valid, test = split(trials, valid_fraction=fraction)
    place = trials.table[["subject", "session", scope]].to_numpy().tolist()
    for view, visible in [(train, {*train.rows}), (valid, {*train.rows, *valid.rows}), (test, {*trials.rows})]:
        expected = [
            [
                row - lag if row - lag in visible and place[row - lag] == place[row] else -1
                for lag in range(1, num_past + 1)
            ]
            for row in view.rows
        ]
        assert past_rows(view, num_past, scope).tolist() == expected


@seeded
@given(designs(), st.floats(0, 0.6), st.integers(0, 9))
def test_splits_partition_the_trials(trials, fraction, seed):
    parts = split(trials, valid_fraction=fraction, seed=seed)
    assert sorted(np.concatenate([view.rows for view in parts])) == trials.rows.tolist()
    assert all(np.array_equal(a.rows, b.rows) for a, b in zip(parts, split(trials, valid_fraction=fraction, seed=seed)))
    if (trials.table["split"] != "").any():
        assert parts.test.rows.tolist() == np.flatnonzero(trials.table["split"] == "test").tolist()
    elif len(trials.labelled):
        images = [set(view.labelled.images) for view in parts]
        assert sum(map(len, images)) == len(set().union(*images))
