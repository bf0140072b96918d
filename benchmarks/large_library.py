"""Time and peak memory with a library of 100,000 random pictures, beside a small simulated study.

    python benchmarks/large_library.py FOLDER

The preset is `small`. To save hours, its DINOv2 is one random layer of the real width, and there is no feature network.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image
from transformers import Dinov2Config, Dinov2Model

folder = Path(sys.argv[1])
rng = np.random.default_rng(0)
for number in range(100_000):
    path = folder / f"library/{number // 1000}/{number}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize((32, 32)).save(path)

Dinov2Model(Dinov2Config(hidden_size=384, num_hidden_layers=1, num_attention_heads=6)).save_pretrained(folder / "dino")
for command in [
    "simulate --out study --trials 1500 --voxels 600 --image_size 112",
    "train --data_path study --image_encoder dino --feature_net none --num_epochs 1 "
    "--pictures library --cache_dir cache",
    "generate runs/small-rr-1 --out pictures",
]:
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "mindeye_mem", *command.split()], cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(f"{command.split()[0]}: {time.perf_counter() - began:.0f} s, {usage.ru_maxrss / 2**20:.1f} GiB", flush=True)
