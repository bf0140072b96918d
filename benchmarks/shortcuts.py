"""Each shortcut that changes the numerics, beside the long way.

    python benchmarks/shortcuts.py [--only simulated v4 full] [--full FOLDER]

V4 is fetched. `--full` names a folder that `full_size.py FOLDER encoding` has filled.
"""

import argparse
import tempfile
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import mindeye_mem as mm
from mindeye_mem.decoding import network, task
from mindeye_mem.linear import encoding, problem, ridge_fit
from mindeye_mem.targets import encoders
from mindeye_mem.train import updater

PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}


class EmulatedProducts(TorchDispatchMode):
    """Products of bf16 numbers, summed in fp32 and then rounded, as a processor with bf16 takes them."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        rounded = any(getattr(one, "dtype", None) == torch.bfloat16 for one in tree_leaves(args))
        if not (rounded and operation.overloadpacket.__name__ in PRODUCTS):
            return operation(*args, **kwargs or {})
        exact = operation(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs or {})
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, exact)


@contextmanager
def processor(bf16):
    """Compute as a processor with or without bf16 would, whichever this one is."""
    with ExitStack() as stack:
        for module in (encoders, encoding, updater):
            stack.enter_context(patch.object(module, "cpu_has_bf16", lambda: bf16))
        if bf16:
            stack.enter_context(EmulatedProducts())
        yield


def row(name, parts, estimators, change=None):
    with change or nullcontext():
        figures = [one.fit(parts.train, parts.valid).evaluate(parts.test, "pixcorr") for one in estimators]
    single = [own.query("scored == 'single trials'").set_index("metric")["value"] for own in figures]
    shown = ["brain_to_image_top1", "cosine_brain_to_image_top1", "pixcorr"]
    print(f"{name}: {np.mean([own[shown] for own in single], 0).round(3)}", flush=True)


def seeds(**settings):
    return [mm.Decoder("tiny", seed=seed, num_epochs=10, **settings) for seed in (0, 1)]


def simulated():
    parts = mm.split(mm.simulate("strong", trials=9000, voxels=900, noise=3, image_size=16))
    row("batches in stretches of 8", parts, seeds())
    row(
        "single trials",
        parts,
        seeds(),
        patch.object(task.DecodeTask, "stretch", property(lambda _: 1, lambda *_: None)),
    )
    row("noise from a sample", parts, [mm.Encoding("tiny")])
    everything = patch.object(problem, "noise_sample", lambda count: np.ones(count, bool))
    row("noise from all trials", parts, [mm.Encoding("tiny")], everything)

    parts = mm.split(mm.simulate("strong", voxels=900, noise=3, image_size=64))
    row("principal coordinates", parts, seeds(image_size=64))
    row("whole tokens", parts, seeds(image_size=64), patch.object(network, "_narrows", lambda *_: False))
    row("whole ridge", parts, [mm.Ridge("tiny", image_size=64)])
    reduced = patch.object(ridge_fit, "MAX_RIDGE_WEIGHTS", 0)
    row("ridge of rank 768", parts, [mm.Ridge("tiny", image_size=64)], reduced)


def v4():
    parts = mm.split(mm.fetch("v4"))
    for name in ("bf16", "fp32"):
        row(f"V4 in {name}", parts, [mm.Decoder("small", views=0, cache_dir=name)], processor(name == "bf16"))


def full(folder):
    parts = mm.split(mm.read(folder / "30000"))
    model = mm.Encoding("small", image_encoder=str(folder / "dino"), cache_dir=str(folder / "cache"))
    for name in ("bf16", "fp32"):
        row(f"NSD's size in {name}", parts, [model], processor(name == "bf16"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--full", type=lambda name: Path(name).absolute())
    parser.add_argument("--only", nargs="+", choices=["simulated", "v4", "full"])
    flags = parser.parse_args()
    if "full" in (flags.only or []) and not flags.full:
        parser.error("--only full needs --full FOLDER")
    groups = {"simulated": simulated, "v4": v4, "full": lambda: full(flags.full)}
    print("top-1, top-1 by cosine similarity, PixCorr")
    with mm.quiet(), tempfile.TemporaryDirectory() as caches, chdir(caches):
        for group in flags.only or ["simulated", "v4", *["full"] * bool(flags.full)]:
            groups[group]()
