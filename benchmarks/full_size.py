"""Time and peak memory on simulated subjects of NSD's size, each command in a process of its own.

    python benchmarks/full_size.py FOLDER [encoding] [himalaya] [small] [growth] [eval]

It writes about 25 GB there, and keeps the studies and their cached targets for the next time. `himalaya` must be
installed for its row, which is stopped after --patience seconds. Tokens come from random networks of one
layer, which give the real ones' shapes and fill the cache in a tenth of the time.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

SCRIPT = Path(__file__).absolute()
SUBJECT = "--voxels 15724 --repeats 3 --image_size 64 --noise 14 --drift 14"
TARGETS = {"encoding": "--design encoding", "small": "--image_encoder dino --views 0"}


def timed(*command):
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.PIPE, text=True)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 2**20:.2f} GiB", printed


def command(words):
    return timed("-m", "mindeye_mem", *words.split())[0]


def stand_ins():
    from transformers import Dinov2Config, Dinov2Model

    from mindeye_mem._examples import small_clip

    Dinov2Model(Dinov2Config(hidden_size=384, num_hidden_layers=1, num_attention_heads=6)).save_pretrained("dino")
    small_clip("clip", 224, 14, 768)


def apart(call):
    return timed("-c", f"import runpy; runpy.run_path({str(SCRIPT)!r}){call}")


def study(name, flags, targets):
    if not Path(name).exists():
        command(f"simulate --out {name} {SUBJECT} {flags}")
    command(f"prepare --data_path {name} --cache_dir cache {targets}")
    return f"--data_path {name} --cache_dir cache {targets}"


def train(name, flags):
    shutil.rmtree(f"runs/{name}", ignore_errors=True)
    cost = command(f"train --model_name {name} {flags}")
    figures = json.loads(Path("runs", name, "metrics.json").read_text())["figures"]
    top1 = {row["metric"]: row["value"] for row in figures if row["scored"] == "single trials"}
    scores = f"top-1 {top1['brain_to_image_top1']:.1%}, by cosine similarity {top1['cosine_brain_to_image_top1']:.1%}"
    print(f"{name}: {cost}, {scores}", flush=True)


def himalaya(patience):
    """RidgeCV with five folds and 11 penalties, on its torch backend, from the encoding model's features."""
    import threading

    import numpy as np
    from himalaya.backend import set_backend
    from himalaya.ridge import RidgeCV

    import mindeye_mem as mm
    from mindeye_mem.datasets.read_again import read_again

    fitted = mm.load("runs/encoding")._fitted
    trials = fitted.provenance.split(read_again(fitted.provenance)).train
    x = fitted.frozen.features(trials.stimuli, trials.images)
    y = fitted.scaler(trials.betas, 1)
    set_backend("torch")

    def give_up():
        print(f"not finished after {time.perf_counter() - start:.0f} s on {tuple(x.shape)} features", flush=True)
        os._exit(0)

    (timer := threading.Timer(patience, give_up)).start()
    start, batches = time.perf_counter(), {"n_targets_batch": 2000, "n_alphas_batch": 1, "n_targets_batch_refit": 2000}
    RidgeCV(np.logspace(0, 10, 11), solver_params=batches).fit(x, y)
    timer.cancel()
    print(f"fitted in {time.perf_counter() - start:.0f} s on {tuple(x.shape)} features")


def evaluation():

    for subjects in ("1", "1 2 3 4 5 6 7 8"):
        name = f"tokens-{subjects[-1]}"
        flags = (
            f"--trials 3900 --test_fraction 0.77 --subj {subjects}"  # 3,000 test trials of 1,000 pictures, as in NSD
        )
        data = study(name, flags, f"--subj {subjects} --image_encoder clip --feature_net none")
        if not Path("runs", name).exists():
            command(f"train --model_name {name} {data} --max_steps 5 --memory none")
        print(f"eval, subjects {subjects}:", command(f"eval runs/{name} --metrics pixcorr"), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", default=["encoding", "himalaya", "small", "growth", "eval"])
    parser.add_argument("--patience", type=int, default=3600)
    flags = parser.parse_args()
    flags.folder.mkdir(exist_ok=True)
    os.chdir(flags.folder)
    if not Path("clip").exists():
        apart("['stand_ins']()")
    for row in flags.rows:
        if row in ("encoding", "small"):
            train(row, study("30000", "--trials 30000", TARGETS[row]))
        elif row == "himalaya":
            print("himalaya:", *apart(f"['himalaya']({flags.patience})"), flush=True)
        elif row == "growth":
            for name, targets in TARGETS.items():
                train(f"{name}-3000", study("3000", "--trials 3000", targets))
        else:
            evaluation()
