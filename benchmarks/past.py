"""The trace of earlier trials: planted, absent, and in real data.

    python benchmarks/past.py planted|null [--studies N]
    python benchmarks/past.py angles FOLDER [--figure FILE]

A simulated study has 8 runs of 32 trials and 30 voxels, with drift. Each run draws its targets without replacement,
and every second study is standardised within its runs beforehand. FOLDER holds a study for each of Li et al.'s people.
"""

import argparse
import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.linear_model import RidgeCV

import mindeye_mem as mm

KINDS = ("labels", "angles", "pictures")
RUNS, LENGTH, VOXELS = 8, 32, 30


def simulated(kind, weight, seed):
    """A study whose responses hold `weight` of the pattern before, and the arguments that decode it."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    count = {"labels": 4, "angles": 32, "pictures": 32}[kind]
    shown = np.array([rng.permutation(LENGTH) % count for _ in range(RUNS)])
    pictures = rng.random((count, 4, 4))
    radians = 2 * np.pi * np.arange(count) / count
    patterns = {
        "labels": rng.normal(size=(count, VOXELS)),
        "angles": np.exp(np.cos(radians[:, None] - rng.uniform(0, 2 * np.pi, VOXELS))),
        "pictures": pictures.reshape(count, -1) @ rng.normal(size=(16, VOXELS)),
    }[kind]
    patterns = (patterns - patterns.mean(0)) / patterns.std(0)
    signal = lfilter([1, weight], [1], patterns[shown], axis=1)
    drift = lfilter([(1 - 0.9**2) ** 0.5], [1, -0.9], rng.normal(size=signal.shape), axis=1)
    betas = signal + 1.5 * drift + rng.normal(size=signal.shape)
    if seed % 2:
        betas = (betas - betas.mean(1, keepdims=True)) / betas.std(1, keepdims=True)

    events = pd.DataFrame({"run": np.arange(RUNS).repeat(LENGTH), "value": shown.ravel() * 360 / count})
    betas = betas.reshape(-1, VOXELS)
    if kind == "pictures":
        return mm.read(betas=betas, events=events.assign(stim_index=shown.ravel()), stimuli=pictures), {}
    return mm.read(betas=betas, events=events), {"target": "value", "period": 360 * (kind == "angles")}


def trace(kind, weight, seed):
    trials, arguments = simulated(kind, weight, seed)
    with mm.quiet():
        return mm.cross_validate(mm.Encoding("tiny", memory="none"), trials, folds=2, **arguments).earlier


def planted(studies):
    for kind in KINDS:
        for weight in (-0.27, 0.15):
            rows = pd.DataFrame([trace(kind, weight, seed).iloc[0] for seed in range(studies)])
            covered = ((rows["low"] < weight) & (weight < rows["high"])).sum()
            found = f"mean {rows['weight'].mean():+.3f}, covered in {covered}, reported in {rows['trace'].sum()}"
            print(f"{kind}, {weight:+}, {studies} studies: {found}", flush=True)


def null(studies):
    for kind in KINDS:
        tables = [trace(kind, 0, seed) for seed in range(studies)]
        reported = sum(table["trace"].any() for table in tables)
        at_lag_1 = sum(table["low"][0] > 0 or table["high"][0] < 0 for table in tables)
        print(
            f"{kind}, {studies} studies: a trace in {reported}; lag 1's interval excludes 0 in {at_lag_1}", flush=True
        )


def angles(folder, figure_file):
    trials = mm.read(folder, subj="all")
    results = []
    for estimator in (mm.Encoding(), RidgeCV(np.logspace(0, 6, 13))):
        began = time.perf_counter()
        results.append(mm.cross_validate(estimator, trials, target="angle", period=360, folds=5))
        print(f"{estimator}, {time.perf_counter() - began:.0f} s\n{results[-1].verdict}\n", flush=True)
    print(results[0].earlier.query("abs(lag) <= 3").round(3).to_string())
    if figure_file:
        figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), width_ratios=[4, 3], layout="constrained")
        mm.plot_earlier(results[0].earlier, left)
        results[0].plot_decoded(right)
        figure.savefig(figure_file, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["planted", "null", "angles"])
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--studies", type=int)
    parser.add_argument("--figure")
    flags = parser.parse_args()
    if flags.what == "angles":
        angles(flags.folder, flags.figure)
    elif flags.what == "planted":
        planted(flags.studies or 20)
    else:
        null(flags.studies or 200)
