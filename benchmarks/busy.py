"""Training alone, and beside other jobs that leave it a third of each core, with threads that sleep or spin.

python benchmarks/busy.py [--patience SECONDS]
"""

import argparse
import os
import select
import subprocess
import sys
import tempfile
import time

SPIN = "import os; os.sched_setaffinity(0, [{}])\nwhile True: pass"
TRAIN = """
import sys, time
import mindeye_mem as mm
train, valid, _ = mm.split(mm.simulate("strong", trials=750), valid_fraction=0.1)
with mm.quiet():
    mm.Decoder("tiny", max_steps=1, views=0).fit(train, valid)  # loads torch, and fills the cache
    print("ready", flush=True)
    for _ in sys.stdin:
        mm.Decoder("tiny", max_steps=30, views=0).fit(train, valid)
        print("done", flush=True)
"""
WAYS = {
    "Spinning briefly, the default": {},
    "Sleeping at once": {"OMP_WAIT_POLICY": "PASSIVE"},
    "Spinning as OpenMP would": {"GOMP_SPINCOUNT": "300000"},
}


def timed(trainer, rivals_each_core, patience):
    cores = sorted(os.sched_getaffinity(0)) * rivals_each_core
    rivals = [subprocess.Popen([sys.executable, "-c", SPIN.format(core)]) for core in cores]
    try:
        began = time.perf_counter()
        print(file=trainer.stdin, flush=True)
        if not select.select([trainer.stdout], [], [], patience)[0]:
            return f"unfinished after {patience} s"
        assert trainer.stdout.readline() == "done\n"
        return f"{time.perf_counter() - began:.1f} s"
    finally:
        for rival in rivals:
            rival.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--patience", type=int, default=60)
    patience = parser.parse_args().patience
    for name, settings in WAYS.items():
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | settings | {"XDG_CACHE_HOME": cache}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            trainer = subprocess.Popen([sys.executable, "-c", TRAIN], env=environment, text=True, **pipes)
            trainer.stdout.readline()
            print(
                f"{name}: alone {timed(trainer, 0, patience)}; beside others {timed(trainer, 2, patience)}", flush=True
            )
            trainer.kill()
