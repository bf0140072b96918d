"""Time and peak memory of reading an NSD-sized subject of random numbers, from the files to training's tables.

Usage: python benchmarks/full_size.py FOLDER. It writes about 7 GB there.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import torch

import mindeye_mem as mm
from mindeye_mem.data.stimuli import Stimuli
from mindeye_mem.data.trials import make_trials
from mindeye_mem.data.windows import Windows, fit_scaler
from mindeye_mem.datasets.nsd import IMAGES_FILE
from mindeye_mem.datasets.write import write_nsd
from mindeye_mem.settings import DecodeConfig


class Noise(Stimuli):
    def __len__(self) -> int:
        return 73_000

    def picture(self, index: int) -> np.ndarray:
        return np.random.default_rng(index).random((3, 224, 224), np.float32)

    def digests(self, indices: np.ndarray, cache: Path | None = None) -> list[str]:
        return [str(index) for index in indices]


def write(folder: Path, count: int) -> None:
    rng, row = np.random.default_rng(0), np.arange(count)
    image = rng.permutation(count) // 3
    columns = {
        "session": row // 750 + 1,
        "image": rng.permutation(73_000)[image],
        "split": np.where(image % 10, "train", "test"),
    }
    write_nsd(make_trials(rng.standard_normal((count, 15_724), np.float32), columns, Noise(), simulated=True), folder)
    with h5py.File(folder / IMAGES_FILE) as file:
        assert file["images"].shape == (73_000, 3, 224, 224)


def read(folder: Path) -> str:
    start, cache = time.perf_counter(), folder.with_name(f"{folder.name}-cache")
    with mm.quiet():
        trials = mm.read(folder, cache_dir=cache)
        trials.stimuli.digests(np.unique(trials.images), cache)
        found, (train, valid, _) = time.perf_counter(), mm.split(trials)
        scaler = fit_scaler(train)
        rows = sum(len(Windows(view, scaler, DecodeConfig(), torch.device("cpu"))) for view in (train, valid))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"read {found - start:.1f} s, {rows} rows scaled in {time.perf_counter() - found:.1f} s, peak {peak:.2f} GiB"


if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for count in (3_000, 10_000, 30_000):
            if not (folder := Path(sys.argv[1], str(count))).exists():
                pool.submit(write, folder, count).result()
            for visit in ("first", "again"):
                print(count, "trials,", visit, pool.submit(read, folder).result(), flush=True)
