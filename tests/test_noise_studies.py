"""A small seeded version of `benchmarks/noise_studies.py`: pure noise must score at chance in every design."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import mindeye_mem as mm

NOISE = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/noise_studies.py"))
DECODABLE = [design for design in NOISE["DESIGNS"] if design != "fixed order"]


@pytest.mark.parametrize("design", DECODABLE)
def test_cross_validated_noise_is_at_chance(design):
    """A discriminant stands in for the encoding model, since the folds and the statistics are what is tested."""
    model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3)
    studies = (NOISE["study"](design, seed, planted=False) for seed in range(20))
    results = [mm.cross_validate(model, trials, target="category", permutations=199) for trials in studies]
    found = NOISE["summary"]([result.scores.iloc[0].to_dict() for result in results])
    assert found["score"] < found["chance"] + 0.05
    assert found["p < 0.05"] <= 0.15
    assert found["covers chance"] >= 0.85


@pytest.mark.parametrize("design", DECODABLE)
def test_a_planted_signal_is_found(design):
    row = NOISE["outcome"](design, "cross-validate", seed=0, planted=True)
    assert row["p"] < 0.05
    assert row["low"] > row["chance"]


def test_a_fixed_order_is_refused():
    assert "same order" in NOISE["outcome"]("fixed order", "cross-validate", seed=0, planted=True)["refused"]


@pytest.mark.parametrize("design", ["blocks", "a single run", "fixed order"])
def test_the_default_split_does_not_decode_drift(design):
    rows = [NOISE["outcome"](design, "split", seed, planted=False) for seed in range(3)]
    assert np.mean([row["value"] - row["chance"] for row in rows]) < 0.05
