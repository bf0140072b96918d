"""All that only a GPU can show: `make gpu`. It downloads nothing, and writes its table into the performance guide.

Each check takes the device. `tests/test_device.py` runs them small on the CPU.
"""

import json
import shutil
import sys
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

import mindeye_mem as mm
from mindeye_mem import bench
from mindeye_mem._examples import scratch, small_clip, small_sdxl, small_unclip, small_vae
from mindeye_mem.data.arrays import Table
from mindeye_mem.data.history import History
from mindeye_mem.data.scaler import fit_scaler
from mindeye_mem.devices import default_device
from mindeye_mem.linear.encoding import fit_encoding
from mindeye_mem.linear.fields import Features
from mindeye_mem.train.stepper import seeded
from mindeye_mem.weights import read_weights

GUIDE = Path(__file__).absolute().parents[1] / "nbs/guides/performance.ipynb"
MARK = "<!-- make gpu writes this cell -->"
TOY = bench._Size(120, 40, 32, 8, (32, 8, 32, 1, 16), 32)
FEW = {"max_steps": 3, "batch_size": 16}


def study(device, **options):
    assert default_device().type == device.type, f"Training would run on {default_device()}, not on {device}."
    return mm.split(mm.simulate(**{"trials": 300, "voxels": 64, "image_size": 16} | options), valid_fraction=0.1)


def every_task(device):
    """Each task trains for a few steps, and its run is evaluated."""
    train, valid, test = study(device)
    pretrainer = mm.Pretrainer("tiny", **FEW).fit(train, valid)
    memories = [{"memory": name} for name in ("none", "filter", "rr", "cat", "attention")]
    memories += [{"memory": "siamese", "pretrained": pretrainer.path}, {"precision": "fp16", "use_image_aug": True}]
    models = [mm.Decoder("tiny", **FEW, **settings).fit(train, valid) for settings in memories]
    both = study(device, subj=[1, 2])
    assert len(mm.Decoder("tiny", **FEW).fit(*both[:2]).identify(both.test, top=1)) == len(both.test)
    models += [kind("tiny").fit(train, valid) for kind in (mm.Ridge, mm.Encoding)]
    models += [mindeye2 := mm.Decoder("tiny", design="mindeye2", **FEW).fit(train, valid)]
    renderer = mm.Renderer(mindeye2, unclip=small_unclip(token_width=12), refiner=small_sdxl(), render_size=32)
    assert renderer.generate(test[:1], sample_steps=2, best_of=2).shape == (1, 3, 32, 32)
    offline = FEW | {"feature_net": "none", "width": 32}
    first = mm.Generator(**offline, align_weight=0).fit(models[2])
    models += [first, mm.Generator(**offline, stage=2).fit(first), mm.Corrector(**offline).fit(first)]
    for model in models:
        assert np.isfinite(model.evaluate(test[:20], "pixcorr")["value"]).all(), model
        assert model._fitted.device.type == device.type
    return f"{len(models) + 2} runs"


def losses(device, **options):
    with seeded(device, 0):
        step = bench._product_step(TOY, bench._Case("compact", 8), device, dropout=0, precision="fp32", **options)
        found = [step(number)["loss"].item() for number in range(4)]
    assert (step.forward is not step.eager) == options["compile"], "torch.compile failed, and training went on without."
    return np.array(found), step


def close(first, second, tolerance):
    gap = np.abs(first / second - 1).max()
    assert gap < tolerance, f"The losses are {first} and {second}."
    return f"losses differ by {gap:.0e}"


def compiled_against_eager(device):
    """Inductor's steps give the eager ones' losses."""
    return close(losses(device, compile=True)[0], losses(device, compile=False)[0], 0.01)


def streaming(device):
    """With no room for the data on the device, steps give the same losses."""
    resident, _ = losses(device, compile=False)
    as_on_a_gpu = patch.object(Table, "streams", True) if device.type == "cpu" else nullcontext()
    with as_on_a_gpu, patch.object(Table, "_sent", autospec=True, side_effect=Table._sent) as sent:
        streamed, _ = losses(device, compile=False, room=0)
    assert sent.called, "Nothing was streamed."
    return close(streamed, resident, 0.01)


def fitted_tensors(run):
    files = [run / f"{part}.safetensors" for part in ("model", "linear", "join")]
    return {name: tensor.clone() for file in files for name, tensor in read_weights(file).items()}


def resume(device):
    """A run that continues from its middle ends with the same weights, in bf16."""
    train, valid, _ = study(device)
    settings = {"max_steps": 8, "ckpt_steps": 4, "precision": "bf16", "resume_from_ckpt": True}
    path = mm.Decoder("tiny", **settings).fit(train, valid, "resumed").path
    whole = fitted_tensors(path)
    (path / "model.safetensors").unlink()
    shutil.rmtree(max(path.glob("checkpoints/step-*")))
    assert len(list(path.glob("checkpoints/step-*"))) == 1
    mm.Decoder("tiny", **settings).fit(train, valid, "resumed")
    gap = max((tensor - whole[name]).abs().max() for name, tensor in fitted_tensors(path).items())
    assert gap <= 1e-3 * (device.type == "cuda"), gap  # a GPU adds some numbers in no fixed order
    return f"weights differ by {gap:.0e}"


def compact_learns(device):
    """`compact` alone finds held-out pictures. On a GPU it has NSD's voxels, tokens and widths."""
    full = device.type == "cuda"
    train, valid, test = study(device, trials=4500 if full else 900, voxels=15_724 if full else 200, drift=0.5)
    shrunk = {"input_width": 64, "memory_width": 64, "width": 64, "blocks": 1, "max_lr": 1e-3, "image_size": 8}
    settings = (
        {"max_steps": 400, "batch_size": 128}
        if full
        else shrunk | {"max_steps": 80, "temperature_scale": 10, "dropout": 0}
    )
    clip = small_clip("clip", 224, 14, 768) if full else small_clip("clip", 32, 16)
    decoder = mm.Decoder("compact", image_encoder=clip, vae=small_vae(), feature_net="none", **settings)
    figures = decoder.fit(train, valid).evaluate(test, "pixcorr").query("scored == 'single trials'")
    row = figures.set_index("metric").loc["cosine_brain_to_image_top1"]
    assert row["value"] > 4 * row["chance"], row
    return f"{row['value']:.0%} top-1 among {row['pool']:.0f}, simulated"


def encoding_against_the_host(device):
    """The encoding model is the same, whether it is fitted on the device or on the host."""
    train = study(device, trials=900, voxels=200).train
    features = Features(train.stimuli.load(pd.unique(train.images), 8).flatten(1), [(3, 8)])
    fit = partial(fit_encoding, train, features, fit_scaler(train), History(num_past=15))
    gap = (fit(device=device).encoding.r2 - fit().encoding.r2).abs().max()
    assert gap < 0.01, gap
    return f"R2 differs by {gap:.0e}"


CHECKS = [every_task, encoding_against_the_host, compiled_against_eager, resume, streaming, compact_learns]


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def bench_table(table):
    cells = table.map(
        lambda x: ("" if np.isnan(x) else f"{x:,.{3 * (x < 1) + (1 <= x < 100)}f}") if type(x) is float else x
    )
    return markdown(list(table), cells.to_numpy())


def write_guide(text, guide=GUIDE):
    notebook = json.loads(guide.read_text(encoding="utf-8"))
    (cell,) = [cell for cell in notebook["cells"] if MARK in "".join(cell["source"])]
    cell["source"] = f"{MARK}\n{text}".splitlines(keepends=True)
    guide.write_text(json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8")


def main():
    if (device := default_device()).type != "cuda":
        sys.exit("make gpu needs a GPU, and torch finds none. `make test` runs its checks small, on the CPU.")
    scratch()
    rows, began = [], time.monotonic()
    for check in CHECKS:
        start = time.monotonic()
        with mm.quiet():
            rows.append([check.__doc__, check(device), f"{time.monotonic() - start:.0f} s"])
        print(*rows[-1], flush=True)
        torch.cuda.empty_cache()
    tables = [markdown(["Check", "Result", "Time"], rows), bench_table(bench.bench("nsd"))]
    minutes, card = (time.monotonic() - began) / 60, f"{torch.cuda.get_device_name()} with torch {torch.__version__}"
    title = f"Measured by `make gpu` in {minutes:.1f} minutes, on one {card}."
    write_guide(text := "\n\n".join([title, *tables]))
    print(text)


if __name__ == "__main__":
    try:
        main()
    except mm.MindEyeError as error:
        sys.exit(str(error))
