"""Reconstructions of real data, with the default preset. Nothing is chosen on test trials.

    python benchmarks/pictures.py OUT [--study FOLDER] [--pictures FOLDER] [--seed N] [--warm]
    python benchmarks/pictures.py OUT --miyawaki
    python benchmarks/pictures.py OUT --flowers FOLDER

The first trains on V4 (fetched, unless `--study` names it), and writes its pictures, as the two commands do. The cache
of features starts empty, unless `--warm`. The second leaves each of Miyawaki's figures out of training in turn.
The third draws the manual's figure, from simulated responses to TensorFlow's flower photographs, with their credits.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import mindeye_mem as mm
from mindeye_mem.data.stimuli import FileStimuli
from mindeye_mem.eval.images import pixcorr
from mindeye_mem.eval.plots import render_pictures
from mindeye_mem.files import read_json


def timed(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "mindeye_mem", *map(str, arguments)], check=True)
    return time.perf_counter() - began


def v4(out, study, pictures, seed, warm):
    if not study:
        study = out / "v4"
        mm.fetch("v4", study)
    flags = ["--data_path", study, "--output_dir", out, "--model_name", "run", "--seed", seed]
    flags += ["--pictures", pictures] if pictures else []
    flags += [] if warm else ["--cache_dir", out / "cache"]
    training = timed("train", *flags)
    generating = timed("generate", out / "run", "--out", out / "pictures")
    figures = pd.DataFrame(read_json(out / "run/metrics.json")["figures"])
    print(figures.set_index(["scored", "metric"])[["value", "low", "high"]].round(3).to_string())
    print(f"train, with its report: {training:.0f} s; generate: {generating:.0f} s")


def miyawaki(out, study):
    trials = mm.read(study) if study else mm.fetch("miyawaki")
    figures = np.unique(trials.images)
    seen = trials.stimuli.load(figures, 10)
    rows = {"seen": seen, "blur": [], "sample": [], "mean of\nthe others": []}
    for figure in figures:
        with mm.quiet():
            decoder = mm.Decoder(memory="none").fit(trials[trials.images != figure])
        for kind in ("blur", "sample"):
            picture = decoder.generate(trials[trials.images == figure], kind, average_repeats=True)
            rows[kind].append(torch.from_numpy(picture)[0])
        rows["mean of\nthe others"].append(seen[figures != figure].mean(0))
    rows = {name: torch.stack(list(row)) for name, row in rows.items()}
    for name, row in list(rows.items())[1:]:
        table = np.stack([pixcorr(seen.roll(shift, 0), row, (10,)) for shift in range(len(seen))])
        print(f"{name!r}: PixCorr {table[0].mean():.3f}, two-way by pixels {(table[0] > table[1:]).mean():.1%}")
    out.mkdir(parents=True, exist_ok=True)
    render_pictures(rows, simulated=False).save(out / "miyawaki.png")


def flowers(out, folder):
    train, valid, test = mm.split(mm.simulate(pictures=folder, trials=4000, repeats=4, voxels=600, noise=1))
    decoder = mm.Decoder("tiny", memory="filter").fit(train, valid)
    decoder.write(test, out / "pictures")
    sources = pd.read_csv(out / "pictures/sources.csv").iloc[4::12][:8]  # evenly spaced, not picked
    seen = [name.replace(".png", ".jpg") for name in sources["file"]]

    def row(place, names):
        return FileStimuli([Path(place, name) for name in names]).load(np.arange(len(names)), 128)

    rows = {"seen": row(folder, seen), "decoded\nblur": row(out / "pictures/blur", sources["file"])}
    lenders = sources["source"].str.replace(r", view \d+", "", regex=True)
    rows["the source,\nbefore any\nflip or crop"] = row(folder, lenders)
    rows["the blur with\nits detail"] = row(out / "pictures/sample", sources["file"])
    render_pictures(rows, simulated=True).save(out / "flowers.png")
    lines = Path(folder, "LICENSE.txt").read_text().splitlines()
    credits = [line for line in lines if line.partition(" ")[0] in {*seen, *lenders}]
    heading = (
        "The photographs in flowers.png, which were resized and altered. https://creativecommons.org/licenses/by/2.0/"
    )
    (out / "flowers-credits.txt").write_text("\n".join([heading, "", *credits, ""]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--study")
    parser.add_argument("--pictures")
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--warm", action="store_true")
    parser.add_argument("--miyawaki", action="store_true")
    parser.add_argument("--flowers")
    flags = parser.parse_args()
    if flags.flowers:
        flowers(flags.out, flags.flowers)
    elif flags.miyawaki:
        miyawaki(flags.out, flags.study)
    else:
        v4(flags.out, flags.study, flags.pictures, flags.seed, flags.warm)
