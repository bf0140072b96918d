"""A user's own memory, from their own file, through every command."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import mindeye_mem as mm
from mindeye_mem.memories import MEMORIES

SOURCE = """
from mindeye_mem import Memory

class LessTheLast(Memory):
    def read(self, current, past, mask, subject):
        return self.input(current - past[:, 0] / 2, subject)
"""
NAME = "ideas:LessTheLast"


def forget():
    """As in a new process, which has not imported the file."""
    sys.modules.pop("ideas", None)
    MEMORIES.pop(NAME, None)


@pytest.fixture(autouse=True)
def ideas(empty_folder):
    Path("ideas.py").write_text(SOURCE)
    yield
    forget()


def test_it_trains_resumes_and_loads_only_on_trust(cli, quick):
    command = ["train", *quick, "--memory", NAME, "--ckpt_steps", 9, "--resume_from_ckpt"]
    cli(*command)
    run = Path("runs/tiny-ideas-LessTheLast-1")
    finished = (run / "model.safetensors").rename("finished").read_bytes()
    forget()
    assert "from step" in cli(*command)
    assert (run / "model.safetensors").read_bytes() == finished

    forget()
    config = run / "config.toml"
    config.write_text(config.read_text().replace("trust = false", "trust = true"))  # a run cannot vouch for itself
    for arguments in [
        ("predict", run, "--out", "out.npz"),
        ("train", "--config", config),
        ("train-generator", run),
    ]:
        assert "pass --trust" in cli(*arguments, status=2)
    with pytest.raises(mm.InputError, match="trust=True"):
        mm.load(run)
    assert "ideas" not in sys.modules

    cli("predict", run, "--out", "out.npz", "--trust")
    forget()
    decoder = mm.load(run, trust=True)
    assert np.array_equal(decoder.predict(decoder.split().test).image, np.load("out.npz")["image"])


def test_no_other_kind_of_run_can_name_one(cli, quick):
    cli("pretrain", *quick[:4], "--max_steps", 1, "--model_name", "theirs")
    with Path("runs/theirs/config.toml").open("a") as config:
        config.write(f'memory = "{NAME}"\n')
    with pytest.raises(mm.InputError, match="Unknown setting 'memory'"):
        mm.load("runs/theirs")
    assert "ideas" not in sys.modules


def test_it_takes_part_in_the_memory_study(cli, quick):
    printed = cli("compare", *quick, "--memories", NAME, "--seeds", 1, "--arms", "other_run", "--num_past", 3)
    assert f"{NAME}, other runs" in printed
    assert Path("runs/memory-study/arms/ideas-LessTheLast-seed0/hits.npy").exists()


def test_a_class_in_python_needs_no_trust(study):
    class Plain(mm.Memory):
        pass

    train, _, test = mm.split(mm.read(study))
    decoder = mm.Decoder("tiny", memory=Plain, max_steps=2).fit(train[:60], out="mine")
    for again in (mm.load("mine"), pickle.loads(pickle.dumps(decoder))):
        assert np.array_equal(again.predict(test).image, decoder.predict(test).image)
