"""Decode simulated studies of pure drifting noise, in seven designs, with default settings.

    python benchmarks/noise_studies.py [--studies 200] [--planted 20] [--only blocks ...] [--way split] [--jobs 2]

Each design is scored in two ways. `cross-validate` decodes the trials' category, or with repeats their picture, and
tests it by permutation. `split` fits on the default split, and identifies the test pictures. A few more studies of each
design hold a planted signal, which should be found.
"""

import argparse
import logging
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from scipy.signal import lfilter

import mindeye_mem as mm

RUNS, PER_RUN, VOXELS = 6, 24, 30
TRIALS = RUNS * PER_RUN


def each_run(order):
    return np.concatenate([order() for _ in range(RUNS)])


# Each design gives every trial's category.
DESIGNS = {
    "randomised": lambda rng: each_run(lambda: rng.permutation(PER_RUN) % 4),
    "blocks": lambda rng: each_run(lambda: rng.permutation(4).repeat(PER_RUN // 4)),
    "fixed order": lambda rng: each_run(lambda: np.arange(4).repeat(PER_RUN // 4)),
    "a single run": lambda rng: each_run(lambda: rng.permutation(4).repeat(PER_RUN // 4)),
    "one label a run": lambda rng: (rng.permutation(2 * RUNS) % 2).repeat(PER_RUN // 2),
    "unbalanced": lambda rng: each_run(lambda: (rng.permutation(PER_RUN) < PER_RUN // 6).astype(int)),
    "repeats": lambda rng: each_run(lambda: rng.permutation(PER_RUN) % 4),
}


def noise(runs, rng):
    """White noise, a drift from trial to trial, a baseline for each run, a trend that all runs share, and a slow walk
    through the session. Each study has its own amount of each."""
    white, shocks, steps = rng.normal(size=(3, len(runs), VOXELS))
    memory = rng.choice([0.7, 0.9, 0.97])
    drift = lfilter([(1 - memory**2) ** 0.5], [1, -memory], shocks, axis=0)
    baselines = rng.normal(size=(runs.max() + 1, VOXELS))[runs]
    place = pd.Series(runs).groupby(runs).rank(method="first", pct=True).to_numpy()
    trend = (2 * place[:, None] - 1) * rng.normal(size=VOXELS)
    walk = steps.cumsum(0) * 2 / len(runs) ** 0.5
    return white + np.einsum("k,ktv->tv", rng.uniform(0.2, 1, 4), [drift, baselines, trend, walk])


def study(design, seed, planted):
    """Pictures of one category are alike. Each is shown once, or in the design `repeats` three times."""
    rng = np.random.default_rng([list(DESIGNS).index(design), seed, planted])
    category = DESIGNS[design](rng)
    runs = np.arange(TRIALS) // {"a single run": TRIALS, "one label a run": PER_RUN // 2}.get(design, PER_RUN)
    shown = np.arange(TRIALS)
    if design == "repeats":
        for kind in range(4):
            places = np.flatnonzero(category == kind)
            shown[places] = rng.permutation(places[::3].repeat(3))
    first, shown = np.unique(shown, return_inverse=True)
    looks = 0.6 * rng.random((4, 4, 4))[category[first]] + 0.4 * rng.random((len(first), 4, 4))
    betas = noise(runs, rng)
    if planted:
        betas += 2 * (looks.reshape(-1, 16)[shown] - 0.5) @ rng.normal(size=(16, VOXELS))
    events = pd.DataFrame({"run": runs + 1, "stim_index": shown, "category": category})
    return mm.read(betas=betas, stimuli=looks.repeat(2, 1).repeat(2, 2), events=events)


def outcome(design, way, seed, planted):
    """The first row of a study's scores, or the cause for which it was refused."""
    trials = study(design, seed, planted)
    try:
        with mm.quiet(), TemporaryDirectory() as cache:
            model = mm.Encoding("tiny", cache_dir=cache)
            if way == "cross-validate":
                target = None if design == "repeats" else "category"
                scores = mm.cross_validate(model, trials, target=target, permutations=199, lags=0).scores
            else:
                train, valid, test = mm.split(trials)
                scores = model.fit(train, valid).evaluate(test, [])
    except mm.InputError as error:
        return {"refused": str(error)}
    return scores.iloc[0].to_dict()


def summary(outcomes):
    """What a list of outcomes adds up to. Shares are of the studies that were not refused."""
    table = pd.DataFrame(outcomes).reindex(columns=["refused", "value", "low", "high", "chance", "p"])
    scored = table[table["refused"].isna()]
    return {
        "studies": len(table),
        "refused": len(table) - len(scored),
        "score": scored["value"].mean(),
        "chance": scored["chance"].mean(),
        "p < 0.05": (scored["p"] < 0.05).mean(),
        "above chance": (scored["low"] > scored["chance"]).mean(),
        "covers chance": scored["chance"].between(scored["low"], scored["high"]).mean(),
    }


def start_worker():
    torch.set_num_threads(1)
    logging.getLogger("mindeye_mem").addFilter(lambda record: False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--planted", type=int, default=20)
    parser.add_argument("--only", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--way", nargs="+", choices=["cross-validate", "split"], default=["cross-validate", "split"])
    parser.add_argument("--jobs", type=int, default=2)
    flags = parser.parse_args()
    with ProcessPoolExecutor(flags.jobs, get_context("spawn"), start_worker) as pool:
        for way in flags.way:
            for design in flags.only:
                for planted, count in {False: flags.studies, True: flags.planted}.items():
                    jobs = [pool.submit(outcome, design, way, seed, planted) for seed in range(count)]
                    found = summary([job.result() for job in jobs])
                    figures = ", ".join(f"{name} {value:.3g}" for name, value in found.items())
                    print(f"{way}, {design}, {'planted' if planted else 'noise'} (simulated): {figures}", flush=True)
