"""`mindeye_mem betas`: accuracy from raw scans, and time and memory against the number of runs."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

import mindeye_mem as mm

QUARTERS = [["run=1", "onset<215"], ["run=1", "onset>215"], ["run=2", "onset<199"], ["run=2", "onset>199"]]
TIMED = """
import resource, sys, time
import bids, nilearn.glm.first_level, nilearn.image
from mindeye_mem import betas
before, start = resource.getrusage(0).ru_maxrss, time.perf_counter()
trials = betas(*sys.argv[1:], tr=2)
seconds, more = time.perf_counter() - start, (resource.getrusage(0).ru_maxrss - before) / 2**10
print(f"{seconds:.1f} s and {more:.0f} MiB beyond the imports, for {trials.betas.nbytes / 2**20:.0f} MiB of betas")
"""


def bars(source, folder, model, **options):
    hits = []
    for rows in QUARTERS:
        train, valid, test = mm.split(mm.betas(source, tempfile.mkdtemp(dir=folder), test_rows=rows, **options))
        best = model.fit(train, valid).identify(test, gallery=source / "stimuli", top=1)["picture"]
        hits += list(best.to_numpy() == test.table["stim_file"].to_numpy())
    return f"{np.mean(hits):.1%} of {len(hits)}"


def scaling(folder, runs):
    (func := folder / "sub-01/func").mkdir(parents=True)
    volumes = np.random.default_rng(0).integers(900, 1100, (64, 64, 40, 200), dtype=np.int16)
    nib.Nifti1Image(volumes, np.eye(4)).to_filename(first := func / "sub-01_task-view_run-1_bold.nii.gz")
    for run in range(2, runs + 1):
        os.link(first, func / f"sub-01_task-view_run-{run}_bold.nii.gz")
    mask = np.zeros(volumes.shape[:3], np.uint8)
    mask[:16] = 1
    nib.Nifti1Image(mask, np.eye(4)).to_filename(folder / "mask.nii.gz")
    events = pd.DataFrame({"onset": np.arange(4, 380, 8), "duration": 2})
    events.to_csv(folder / "task-view_events.tsv", sep="\t", index=False)
    command = [sys.executable, "-c", TIMED, folder, folder / "study"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


with tempfile.TemporaryDirectory() as scratch, mm.quiet():
    for runs in (2, 20):
        print(f"{runs} simulated runs: {scaling(Path(scratch, str(runs)), runs)}", flush=True)
    source = Path(os.environ["MINDEYE_MEM_TEST_DATA"], "data/bars_bids")
    for name, model, options in [
        ("tiny encoding model", mm.Encoding("tiny"), {}),
        ("tiny encoding model, --method glm", mm.Encoding("tiny"), {"method": "glm"}),
    ]:
        print(f"Bars, {name}: {bars(source, scratch, model, **options)}", flush=True)
