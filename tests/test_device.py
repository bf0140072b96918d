"""The checks of `make gpu`, small and on the CPU, so that they keep working between visits to a GPU."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pretend_gpu import CARD, HOST, PretendGpu

import mindeye_mem as mm
from mindeye_mem.data.history import History
from mindeye_mem.data.scaler import fit_scaler
from mindeye_mem.devices import _gpu_fault
from mindeye_mem.linear.encoding import ReadoutTargets, fit_encoding
from mindeye_mem.linear.fields import Features
from mindeye_mem.linear.folds import training_folds

GPU = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/gpu.py"))


@pytest.mark.parametrize("check", GPU["CHECKS"], ids=lambda check: check.__name__)
def test_checks(check, monkeypatch):
    if not os.environ.get("MINDEYE_MEM_INDUCTOR"):  # Inductor takes two minutes here, so the graph is only traced
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    assert check(torch.device("cpu"))


def test_without_a_gpu_it_fails():
    with pytest.raises(SystemExit, match="needs a GPU"):
        GPU["main"]()


def test_it_rewrites_one_cell_of_the_guide():
    guide = Path(shutil.copy(GPU["GUIDE"], "."))
    before = json.loads(guide.read_text())["cells"]
    table = pd.DataFrame({"preset": ["compact"], "step_ms": [12.34], "ratio": [float("nan")]})
    GPU["write_guide"](GPU["bench_table"](table), guide)
    (changed,) = [cell for cell in json.loads(guide.read_text())["cells"] if cell not in before]
    assert changed["source"][-1] == "| compact | 12.3 |  |"


@pytest.mark.parametrize("large", [False, True])
def test_the_encoding_model_is_fitted_on_the_device(large, monkeypatch):
    """The voxels' products run on the device, no tensor meets one of the other side, and the result is the host's."""
    if large:
        monkeypatch.setattr("mindeye_mem.linear.problem.noise_sample", lambda count: np.arange(count) < 100)
        monkeypatch.setattr("mindeye_mem.linear.problem.training_folds", lambda *args: training_folds(*args)[:2])
    train = mm.simulate("strong", trials=375, voxels=40, image_size=8)
    pixels = train.stimuli.load(np.arange(125), 4).flatten(1)
    shown = pixels[pd.unique(train.images)]
    arguments = [
        train,
        Features(shown, [(3, 4)]),
        fit_scaler(train),
        History(context="run"),
        ReadoutTargets(pixels.__getitem__, shown),
    ]
    expected = fit_encoding(*arguments)
    with PretendGpu() as gpu:
        model = fit_encoding(*arguments, device=CARD)
        parts = [model.encoding, model.readout, model.confidence, model.run_model, model.within("none").encoding]
        assert all(tensor.device == HOST for part in parts for tensor in vars(part).values() if tensor is not None)
    assert gpu.operations[HOST] < 0.3 * gpu.operations[CARD]  # the run model's small matrices
    assert torch.allclose(model.encoding.r2, expected.encoding.r2, atol=1e-4)


def test_each_rank_tries_its_own_card(monkeypatch):
    events = []
    monkeypatch.setenv("LOCAL_RANK", "2")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", events.append)
    monkeypatch.setattr(torch, "ones", lambda *_, **__: events.append("kernel") or torch.zeros(1))
    assert not _gpu_fault()
    assert events == [2, "kernel"]


@pytest.mark.parametrize(("given", "spins"), [({}, "2000"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "None")])
def test_threads_spin_briefly_unless_the_user_says_otherwise(given, spins):
    environment = {key: value for key, value in os.environ.items() if key not in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")}
    code = "import os, sys, mindeye_mem; assert 'torch' not in sys.modules; print(os.environ.get('GOMP_SPINCOUNT'))"
    assert subprocess.check_output([sys.executable, "-c", code], env=environment | given, text=True).strip() == spins
