"""Time and memory of `betas`, `read` and `cross_validate` at a usual size and at ten times that, on simulated data.

Usage: python benchmarks/scaling.py [JOB ...]. Each measurement is a process of its own, on one core.
"""

import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import psutil

import mindeye_mem as mm

SHAPE = (40, 40, 25)
rng = np.random.default_rng(0)


def save(values, path):
    nib.Nifti1Image(values, np.eye(4)).to_filename(path)


def scan(volumes):
    return rng.integers(900, 1100, (*SHAPE, volumes), dtype=np.int16)


def events(runs, trials=60):
    labels = np.concatenate([rng.permutation(np.arange(trials) % 4) for _ in range(runs)])
    return pd.DataFrame({"run": np.arange(runs).repeat(trials) + 1, "label": np.array(list("abcd"))[labels]})


def bids(runs):
    Path("sub-01/func").mkdir(parents=True)
    first = "sub-01/func/sub-01_task-view_run-1_bold.nii.gz"
    save(scan(200), first)
    for run in range(2, runs + 1):
        os.link(first, first.replace("run-1", f"run-{run}"))
    pd.DataFrame({"onset": np.arange(4, 380, 8), "duration": 2}).to_csv("task-view_events.tsv", sep="\t", index=False)
    return lambda: mm.betas(".", "study", tr=2)


def lone_scan(runs):
    save(scan(120 * runs), "bold.nii.gz")
    lines = [f"{['rest', 'a', 'rest', 'b'][volume // 6 % 4]} {volume // 120}\n" for volume in range(120 * runs)]
    Path("labels.txt").write_text("".join(lines))
    return lambda: mm.betas("bold.nii.gz", "study", tr=2)


def read_volumes(runs):
    save(scan(60 * runs), "betas.nii.gz")
    table = events(runs)
    return lambda: mm.read(".", events=table)


def read_spm(runs):
    table = events(runs)
    for number, row in enumerate(table.sort_values(["run", "label"]).itertuples(), 1):
        image = nib.Nifti1Image(scan(1)[..., 0], np.eye(4))
        image.header["descrip"] = f"spm_spm:beta ({number:04}) - Sn({row.run}) {row.label}*bf(1)"
        image.to_filename(f"beta_{number:04}.nii")
    return lambda: mm.read(".", events=table)


def cross_validation(runs, target):
    trials = mm.read(betas=rng.normal(size=(60 * runs, 1000)), events=events(runs))
    target = target or rng.normal(size=(60 * runs, 100))
    return lambda: mm.cross_validate(mm.Encoding("tiny"), trials, target=target, folds=4, lags=0)


JOBS = {
    "betas, BIDS": (bids, 2),
    "betas, a lone scan": (lone_scan, 2),
    "read, one NIfTI": (read_volumes, 4),
    "read, SPM's files": (read_spm, 4),
    "cross_validate, labels": (lambda runs: cross_validation(runs, "label"), 8),
    "cross_validate, features": (lambda runs: cross_validation(runs, None), 8),
}


def prepared(job, runs, folder):
    os.chdir(folder)
    save(np.ones(SHAPE, np.uint8), "mask.nii.gz")
    return JOBS[job][0](runs)


def measure(job, runs):
    with mm.quiet(), tempfile.TemporaryDirectory() as warm, tempfile.TemporaryDirectory() as folder:
        prepared(job, min(4, JOBS[job][1]), warm)()  # the imports
        work = prepared(job, runs, folder)
        process = psutil.Process()
        sizes = [process.memory_info().rss]
        done = threading.Event()

        def watch():
            while not done.wait(0.02):
                sizes.append(process.memory_info().rss)

        threading.Thread(target=watch, daemon=True).start()
        start = time.process_time()
        work()
        done.set()
        return time.process_time() - start, (max(sizes) - sizes[0]) / 2**20


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    for job in sys.argv[1:] or JOBS:
        usual = JOBS[job][1]
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            small, large = pool.map(measure, [job, job], [usual, 10 * usual])
        print(
            f"{job} (simulated): {usual} runs {small[0]:.2f} s, {small[1]:.0f} MiB; "
            f"{10 * usual} runs {large[0]:.2f} s, {large[1]:.0f} MiB; {large[0] / small[0]:.1f} times",
            flush=True,
        )
