"""What the two CPU paths of a network's step gain: a shared past, and batches in stretches. On random data.

Each row is `small` at NSD's 15,724 voxels, in milliseconds a step.
"""

import time
from dataclasses import replace

import torch

import mindeye_mem as mm
from mindeye_mem import bench

SIZE = bench._Size(9000, 15_724, 256, 128, (32, 8, 32, 1, 16), 32)

with mm.quiet():
    step = bench._product_step(SIZE, bench._Case("small", 128), torch.device("cpu"))
for shared, stretch in [(True, 8), (True, 1), (False, 8), (False, 1)]:
    step.task.shared = shared
    step.plan = replace(step.plan, stretch=stretch)
    step(0)
    start = time.perf_counter()
    for number in range(1, 11):
        step(number)
    print(f"shared past {shared}, stretches of {stretch}: {100 * (time.perf_counter() - start):.0f} ms")
