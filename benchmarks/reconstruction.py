"""The generator, its stage 2, the corrector and the best of 16, on a simulated study.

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


def show(model, trials, **sampling):
    results = model.evaluate(trials, **sampling)
    print(
        model,
        sampling,
        results.pivot(index="scored", columns="metric", values="value").round(3).to_string(),
        sep="\n",
        flush=True,
    )
    print(results.query("metric == 'two_way'")[["scored", "value", "low", "high"]].round(3), flush=True)


decoder = fitted(mm.Decoder, "decoder", train, valid)
flow = fitted(mm.Generator, "flow", decoder)
fast = fitted(mm.Generator, "fast", flow)
for count in (1, 16):
    show(fast, test[:300], best_of=count)
corrector = fitted(mm.Corrector, "corrector", fast)
show(corrector, test)
show(flow, test)
corrector.write(test[:200], Path(sys.argv[1], "pictures"))
