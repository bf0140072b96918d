"""The checks of `make gpu`, small and on the CPU, so that they keep working between visits to a GPU."""

import json
import os
import runpy
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch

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
