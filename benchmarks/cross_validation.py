"""Cross-validation: the bars' p-value and its time, and Haxby beside scikit-learn and nilearn.

Usage: python benchmarks/cross_validation.py [bars] [haxby]. It finds the data through MINDEYE_MEM_TEST_DATA.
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
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectPercentile
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.pipeline import make_pipeline

import mindeye_mem as mm

DATA = Path(os.environ["MINDEYE_MEM_TEST_DATA"], "data")


def bars():
    start = time.perf_counter()
    result = mm.cross_validate(mm.Encoding("tiny"), mm.read(DATA / "bars"), by="run", permutations=1000)
    print(f"Bars, in {time.perf_counter() - start:.0f} s: {result}")


def haxby():
    with tempfile.TemporaryDirectory() as folder:
        trials, mask = mm.betas(DATA / "haxby", f"{folder}/study"), DATA / "haxby/mask.nii.gz"
        discriminant = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
        for estimator in (mm.Encoding(), mm.Ridge(), make_pipeline(SelectPercentile(percentile=20), discriminant)):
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
    for name in sys.argv[1:] or ["bars", "haxby"]:
        {"bars": bars, "haxby": haxby}[name]()
