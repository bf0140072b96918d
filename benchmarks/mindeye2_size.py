"""MindEye2 at its published size, on random weights: import a checkpoint, convert the unCLIP model, render a picture.

Usage: python benchmarks/mindeye2_size.py FOLDER. It writes 36 GB there, and needs 20 GiB of memory.
"""

import json
import os
import re
import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]


def random(shape):
    import torch

    return torch.empty(shape).uniform_(-1, 1).div_(max(torch.Size(shape[1:]).numel(), 1) ** 0.5)


def write():
    import torch

    tests = runpy.run_path(str(ROOT / "tests/test_mindeye2.py"))
    files = json.loads((ROOT / "tests/golden/mindeye2.json").read_text())
    torch.save(
        {"model_state_dict": {name: random(shape) for name, shape in files["full"]["shapes"].items()}}, "last.pth"
    )
    state = tests["vae_in_original_names"]([128, 256, 512, 512])
    for name, shape in files["unclip_small"]["shapes"].items():  # the same layout, five times as wide and deep
        block = re.search(r"transformer_blocks\.(\d+)", name)
        shape = [{156: 1664, 32: 1024}.get(side, 5 * side if side >= 64 else side) for side in shape]
        depth = 10 if re.search(r"middle_block|input_blocks\.[78]|output_blocks\.[012]\.", name) else 2
        if not block:
            state[name] = random(shape)
        elif block[1] == "0":
            state |= {name.replace(block[0], f"transformer_blocks.{k}"): random(shape) for k in range(depth)}
    unet = [tensor for name, tensor in state.items() if name.startswith("model.")]
    assert (len(unet), sum(t.numel() for t in unet)) == (
        files["unclip_full"]["tensors"],
        files["unclip_full"]["parameters"],
    )
    torch.save({"state_dict": state}, "unclip.ckpt")


def render():
    import numpy as np

    import mindeye_mem as mm

    trials = mm.read(betas=np.random.default_rng(0).normal(size=(1, 15_724)))
    picture = mm.Renderer(mm.load("runs/full", cache_dir="cache"), unclip="unclip.ckpt").generate(
        trials, sample_steps=2
    )
    print(f"a picture of {picture.shape}, from {picture.min():.2f} to {picture.max():.2f}")


if __name__ == "__main__":
    timed = runpy.run_path(str(ROOT / "benchmarks/full_size.py"))["timed"]
    Path(sys.argv[1]).mkdir(exist_ok=True)
    os.chdir(sys.argv[1])
    call = f"import runpy; runpy.run_path({str(ROOT / 'benchmarks/mindeye2_size.py')!r})"
    if not Path("unclip.ckpt").exists():
        timed("-c", f"{call}['write']()")
    if not Path("runs/full").exists():
        print("import:", *timed("-m", "mindeye_mem", "import", "last.pth", "--model_name", "full"), flush=True)
    print("convert and render:", *timed("-c", f"{call}['render']()"))
