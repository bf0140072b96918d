"""Cross-validation: the bars' p-value and its time, false positives on drifting noise, and Haxby beside nilearn.

Usage: python benchmarks/cross_validation.py [bars] [haxby] [noise]. It finds the data through MINDEYE_MEM_TEST_DATA.
"""

import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from nilearn.decoding import Decoder
from nilearn.masking import unmask
from scipy.signal import lfilter
from sklearn.model_selection import LeaveOneGroupOut

import mindeye_mem as mm

DATA = Path(os.environ["MINDEYE_MEM_TEST_DATA"], "data")


def bars():
    start = time.perf_counter()
    result = mm.cross_validate(mm.Encoding("tiny"), mm.read(DATA / "bars"), by="run", permutations=1000)
    print(f"Bars, in {time.perf_counter() - start:.0f} s: {result}")


def noise(sets=100, voxels=200):
    """Noise with the bars' design: white noise, plus in turn AR(1) drift of 0.9 or 0.99, or a random walk."""
    design, p = mm.read(DATA / "bars"), []
    pictures, events = design.stimuli.load(np.arange(48), 32).numpy(), design.table[["run"]]
    for seed in range(sets):
        white, shocks = np.random.default_rng(seed).normal(size=(2, len(design), voxels))
        drift = lfilter([1], [1, -[0.9, 0.99, 1][seed % 3]], shocks, axis=0)
        trials = mm.read(betas=white + drift, stimuli=pictures, events=events.assign(stim_index=design.images))
        p.append(mm.cross_validate(mm.Encoding("tiny"), trials, by="run", permutations=199).p_value)
    print(f"Drifting noise: p < 0.05 in {np.sum(np.array(p) < 0.05)} of {sets}, p < 0.2 in {np.sum(np.array(p) < 0.2)}")


def haxby():
    with tempfile.TemporaryDirectory() as folder:
        trials, mask = mm.betas(DATA / "haxby", f"{folder}/study"), DATA / "haxby/mask.nii.gz"
        for estimator in (mm.Encoding(), mm.Ridge()):
            print(
                type(estimator).__name__, mm.cross_validate(estimator, trials, target="label", permutations=999).verdict
            )
        labels, runs, hits = trials.table["label"].to_numpy(str), trials.table["run"].to_numpy(), []
        warnings.simplefilter("ignore")
        for train, test in LeaveOneGroupOut().split(labels, groups=runs):
            theirs = Decoder(mask=mask, cv=LeaveOneGroupOut())
            theirs.fit(unmask(trials.betas[train], mask), labels[train], runs[train])
            hits += list(theirs.predict(unmask(trials.betas[test], mask)) == labels[test])
    print(f"nilearn's Decoder: {np.mean(hits):.1%}")


with mm.quiet():
    for name in sys.argv[1:] or ["bars", "haxby", "noise"]:
        {"bars": bars, "haxby": haxby, "noise": noise}[name]()
