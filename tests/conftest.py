import gc
import os
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from PIL import Image

from mindeye_mem.cli import main

os.environ["OMP_NUM_THREADS"] = "1"  # before any test imports torch, or the workers fight over the cores


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ.setdefault("HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface")))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="module")
def settled_heap():
    """Garbage collections need not walk the libraries' million objects again."""
    gc.collect()
    gc.freeze()


def skip_drawing(monkeypatch):
    """Leave plots blank, and give a decoder's report its scores alone."""
    monkeypatch.setattr(Figure, "savefig", lambda _, file, **options: Image.new("RGB", (8, 8)).save(file, "png"))
    monkeypatch.setattr(
        "mindeye_mem.decoding.report._with_pictures", lambda fitted, trials, result, save, *_: (save(result), [])
    )


@pytest.fixture(autouse=True)
def no_drawing(request, monkeypatch):
    """A report's pictures and plots are half of a small run. Tests that need them are marked `draws`."""
    if not request.node.get_closest_marker("draws"):
        skip_drawing(monkeypatch)


@pytest.fixture
def cli(capsys):
    """Run a command in this process, check its exit status, and return what it printed."""

    def run(*arguments, status=0):
        found = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert found == status, out + err
        return err if status else out + err

    return run


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A small simulated study folder: 360 training and 40 test trials."""
    path = tmp_path_factory.mktemp("data") / "study"
    assert main(["simulate", "--out", str(path), "--trials", "400", "--voxels", "40", "--image_size", "8"]) == 0
    return path


@pytest.fixture(scope="session")
def quick(study):
    """Flags for a run of a second or so: 4 epochs of 6 steps, with validation and a short last batch."""
    sizes = "--input_width 16 --memory_width 16 --width 16 --batch_size 55 --num_epochs 4 --valid_fraction 0.15"
    return ["--data_path", str(study), "--preset", "tiny", "--views", "0", *sizes.split()]


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MINDEYE_MEM_TEST_DATA"):
        pytest.skip("set MINDEYE_MEM_TEST_DATA to a folder with the public test data; see CONTRIBUTING.md")
    return Path(os.environ["MINDEYE_MEM_TEST_DATA"]).absolute() / "data"
