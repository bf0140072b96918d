"""Each shortcut that changes the numerics, beside the long way, on simulated studies.

Usage: python benchmarks/shortcuts.py
"""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

import mindeye_mem as mm
from mindeye_mem._examples import scratch
from mindeye_mem.decoding import encoding, networks, task


def row(name, parts, estimators, change=None):
    with change or nullcontext():
        figures = [one.fit(parts.train, parts.valid).evaluate(parts.test, "pixcorr") for one in estimators]
    single = [own.query("scored == 'single trials'").set_index("metric")["value"] for own in figures]
    shown = ["brain_to_image_top1", "cosine_brain_to_image_top1", "pixcorr"]
    print(f"{name}: {np.mean([own[shown] for own in single], 0).round(3)}", flush=True)


def seeds(**settings):
    return [mm.Decoder("tiny", seed=seed, num_epochs=10, **settings) for seed in (0, 1)]


scratch()
print("top-1, top-1 by the plain cosine, PixCorr")
with mm.quiet():
    parts = mm.split(mm.simulate("strong", trials=9000, voxels=900, noise=3, image_size=16))
    row("batches in stretches of 8", parts, seeds())
    row(
        "single trials",
        parts,
        seeds(),
        patch.object(task.DecodeTask, "stretch", property(lambda _: 1, lambda *_: None)),
    )
    row("noise from a sample", parts, [mm.Encoding("tiny")])
    everything = patch.object(encoding, "_stretches_in_hand", lambda count: np.ones(count, bool))
    row("noise from all trials", parts, [mm.Encoding("tiny")], everything)
    row("cleaning chosen on 128 voxels", parts, [mm.Encoding("tiny")], patch.object(encoding, "_DECIDING", 128))

    parts = mm.split(mm.simulate("strong", voxels=900, noise=3, image_size=64))
    row("principal coordinates", parts, seeds(image_size=64))
    row("whole tokens", parts, seeds(image_size=64), patch.object(networks.LightDesign, "narrows", lambda *_: False))
    row("whole ridge", parts, [mm.Ridge("tiny", image_size=64)])
    reduced = patch.object(networks.RidgeDesign, "facts", lambda *_: {"rank": networks.RANK})
    row("ridge of rank 768", parts, [mm.Ridge("tiny", image_size=64)], reduced)
