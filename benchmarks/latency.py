"""The median time to decode one live trial, with its history and its picture."""

import time

import numpy as np

import mindeye_mem as mm

with mm.quiet():
    for voxels in (1_000, 15_724):
        trials = mm.simulate(trials=200, voxels=voxels)
        live, times = mm.Decoder("tiny", max_steps=1).fit(trials).live(), []
        for betas in trials.betas:
            start = time.perf_counter()
            live(betas)
            times.append(time.perf_counter() - start)
        print(f"tiny, rr, {voxels} voxels: {1000 * np.median(times):.1f} ms")
