"""The generator, its stage 2, the corrector and an unsegmented flow of equal cost, on a simulated study.

Usage: python benchmarks/reconstruction.py FOLDER. Run again, it continues where it stopped.
"""

import sys
import time
from pathlib import Path

import mindeye_mem as mm

train, valid, test = mm.split(mm.simulate(repeats=1, test_fraction=0.15))


def fitted(kind, name, *sources, **settings):
    start, out = time.perf_counter(), Path(sys.argv[1], name)
    if (out / "model.safetensors").exists():
        return mm.load(out)
    model = kind("tiny", resume_from_ckpt=True, **settings).fit(*sources, out=out)
    print(f"{name}: {(time.perf_counter() - start) / 60:.1f} minutes", flush=True)
    return model


decoder = fitted(mm.Decoder, "decoder", train, valid)
flow = fitted(mm.Generator, "flow", decoder)
corrector = fitted(mm.Corrector, "corrector", fitted(mm.Generator, "fast", flow))
unsegmented = fitted(mm.Generator, "unsegmented", decoder, segments=1, sample_steps=12)
for model in (flow, corrector, unsegmented):
    table = model.evaluate(test).pivot(index="scored", columns="metric", values="value")
    print(model, table.round(3).to_string(), sep="\n", flush=True)
corrector.write(test[:200], Path(sys.argv[1], "pictures"))
