"""Decoding a run as a whole: its gain on real fMRI, the controls, the voxels' maps, and its time.

    python benchmarks/context.py [bars] [scans] [angles] [maps] [null] [length]

It finds the real data through MINDEYE_MEM_TEST_DATA. `null` and `length` are simulated.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import mindeye_mem as mm

DATA = Path(os.environ.get("MINDEYE_MEM_TEST_DATA", ""), "data")
CONTEXTS = ("auto", "past", "none")


def shuffled(trials):
    """The same trials, in a random order within each run."""
    table = trials.table
    order = np.lexsort((np.random.default_rng(0).random(len(table)), table["run"], table["session"]))
    events = table.iloc[order].drop(columns=["subject", "trial", "image", "split"], errors="ignore")
    if trials.recording.stimuli is None:
        return mm.read(betas=trials.betas[order], events=events, subj=trials.subjects[0])
    return mm.read(betas=trials.betas[order], events=events, stimuli=DATA / "bars/stimuli")


def calibration_error(confidence, right):
    """The expected calibration error in ten bins, and its mean if the confidences were exactly right."""
    bins = (10 * confidence).astype(int).clip(0, 9)
    draws = np.random.default_rng(0).random((500, len(right))) < confidence
    errors = [np.abs(np.bincount(bins, confidence - hits)).sum() / len(hits) for hits in [right, *draws]]
    return f"ECE {errors[0]:.3f} (by chance {np.mean(errors[1:]):.3f})"


def calibration(result):
    """Of the best candidate; for angles, of the probability within 15 degrees of the decoded one."""
    if "error" not in result.trials:
        return calibration_error(result.posterior.max(axis=1).to_numpy(), result.trials["top1"].to_numpy(float))
    grid = result.posterior.columns.to_numpy(float)
    near = np.abs((grid - result.trials[["decoded"]].to_numpy() + 180) % 360 - 180) <= 15
    return calibration_error((result.posterior.to_numpy() * near).sum(1), (result.trials["error"] <= 15.5).to_numpy())


def each_context(name, trials, **arguments):
    for context in CONTEXTS:
        began = time.perf_counter()
        result = mm.cross_validate(mm.Encoding("tiny", context=context), trials, lags=0, **arguments)
        print(f"{name}, {context}: {result.score:.3f}, {calibration(result)}, {time.perf_counter() - began:.1f} s")
    print(mm.cross_validate(mm.Encoding("tiny"), trials, **arguments).verdict, flush=True)


def control(trials, **arguments):
    print("Shuffled:", mm.cross_validate(mm.Encoding("tiny"), trials, **arguments).verdict.splitlines()[-1], flush=True)


def bars():
    trials = mm.read(DATA / "bars")
    mm.Encoding("tiny", context="none").fit(trials)  # which fills the cache
    each_context("Bars", trials, by="run")
    control(shuffled(trials), by="run")


def scans():
    """The bars from their raw scans, with each half of each scan held out in turn."""
    with tempfile.TemporaryDirectory() as folder:
        table = mm.betas(DATA / "bars_bids", f"{folder}/study").table
        is_late = table["onset"] > table.groupby("run")["onset"].transform("median")
        events = pd.read_csv(f"{folder}/study/events.tsv", sep="\t").assign(quarter=2 * table["run"] + is_late)
        each_context("Bars from the scans", mm.read(f"{folder}/study", events=events), by="quarter")


def angles():
    trials = mm.read(DATA / "angles", subj="all")
    arguments = {"target": "angle", "period": 360, "folds": 5}
    each_context("Angles", trials, **arguments)
    control(mm.combine([shuffled(mm.read(DATA / "angles", subj=subject)) for subject in trials.subjects]), **arguments)


def best_gaussian(train, test, weights):
    """Each voxel's R2 under the best of 25 x 25 places and six deviations. `weights` are by lag."""
    pictures = train.stimuli.load(np.arange(len(train.stimuli)), 32).mean(1).numpy()
    distances = (np.arange(32) + 0.5) / 32 - np.linspace(0, 1, 25)[:, None]
    profiles = [np.exp(-((distances / deviation) ** 2) / 2) for deviation in np.geomspace(0.02, 0.26, 6)]
    overlaps = np.hstack([(profile @ pictures @ profile.T).reshape(len(pictures), -1) for profile in profiles])

    def design(trials):
        runs = trials.table["run"].to_numpy()
        shown = pd.DataFrame(overlaps[trials.images] - overlaps[train.images].mean(0)).groupby(runs)
        return sum(weight * shown.shift(lag).fillna(0).to_numpy() for lag, weight in weights.items())

    x, new = design(train), design(test)
    lengths = np.linalg.norm(x, axis=0).clip(1e-6)
    products = (x / lengths).T @ (train.betas - train.betas.mean(0))  # (fields, voxels)
    best = np.abs(products).argmax(0)
    predicted = train.betas.mean(0) + (new / lengths)[:, best] * products[best, np.arange(len(best))]
    return 1 - ((test.betas - predicted) ** 2).mean(0) / test.betas.var(0)


def maps():
    """Voxels with a held-out R2 above 0.1, in each quarter of the bars."""
    events = pd.read_csv(DATA / "bars/events.tsv", sep="\t")
    rows = []
    for run in events["run"].unique():
        split = np.where(events["run"] == run, "test", "train")
        train, _, test = mm.split(mm.read(DATA / "bars", events=events.assign(split=split)), valid_fraction=0)
        default, alone = (mm.Encoding("tiny", context=one).fit(train).maps(test) for one in ("auto", "none"))
        rows.append({"r2": default["r2"], "r2_alone": default["r2_alone"], "r2 with context none": alone["r2"]})
        rows[-1]["Gaussian field"] = best_gaussian(train, test, {0: 1})
        rows[-1]["with neighbours"] = best_gaussian(train, test, {-1: 0.46, 0: 1, 1: 0.73})
    print(pd.DataFrame(rows).map(lambda r2: (r2 > 0.1).sum()).describe().loc[["mean", "min", "max"]], flush=True)


def null(studies=60):
    """Studies without a trace, with independent noise: 6 runs of 36 trials, 6 labels and 30 voxels."""
    for order in ("random", "fixed", "blocks"):
        claimed = 0
        for seed in range(studies):
            rng = np.random.default_rng(seed)
            labels = {
                "random": rng.integers(6, size=216),
                "fixed": np.tile(rng.permutation(36) % 6, 6),
                "blocks": np.concatenate([rng.permutation(6) for _ in range(6)]).repeat(6),
            }[order]
            betas = 0.3 * rng.normal(size=(6, 30))[labels] + rng.normal(size=(216, 30))
            trials = mm.read(betas=betas, events=pd.DataFrame({"label": labels, "run": np.arange(216) // 36}))
            train, test = trials[:144], trials[144:]
            claimed += mm.Encoding().fit(train, target="label").result(test).gain["low"][0] > 0
        print(f"Simulated, {order} order: a gain is claimed in {claimed} of {studies}", flush=True)


def length():
    """One run whose trials each have features of their own, so that there are as many candidates as trials."""
    rng = np.random.default_rng(0)
    for count in (2500, 5000, 10_000):
        features = rng.normal(size=(count + 2000, 20))
        signal = features @ rng.normal(size=(20, 200)) / 10
        betas = signal + 0.5 * np.roll(signal, 1, 0) + rng.normal(size=signal.shape)
        trials = mm.read(betas=betas, events=pd.DataFrame({"run": np.arange(len(betas)) >= 2000}).astype(int))
        with tempfile.TemporaryDirectory() as folder:
            np.save(f"{folder}/features.npy", features)
            for context in ("auto", "none"):
                began = time.perf_counter()
                model = mm.Encoding(context=context).fit(trials[:2000], target=f"{folder}/features.npy")
                top1 = model.evaluate(trials[2000:])["value"][0]
                print(
                    f"Simulated, {count} trials, {context}: {top1:.3f}, {time.perf_counter() - began:.1f} s", flush=True
                )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (bars, scans, angles, maps, null, length)}
    with mm.quiet():
        for name in sys.argv[1:] or jobs:
            jobs[name]()
