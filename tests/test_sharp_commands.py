"""The generator's commands, one after the other, on a small study."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import mindeye_mem as mm

SMALL = {"max_steps": 2, "width": 32, "align_weight": 0, "feature_net": "none", "n_samples_save": 0}
FLAGS = [word for key, value in SMALL.items() for word in (f"--{key}", value)]


def test_from_a_decoder_to_corrected_pictures(cli, quick):
    cli("train", *quick, "--model_name", "decoder")
    cli("train-generator", "runs/decoder", *FLAGS, "--model_name", "flow")
    cli("train-corrector", "runs/flow", "--max_steps", 2, "--width", 8, "--model_name", "corrector")
    cli("generate", "runs/corrector", "--out", "pictures")

    corrector = mm.load("runs/corrector")
    test = mm.load("runs/decoder").split().test
    written = np.stack([Image.open(path) for path in sorted(Path("pictures/corrected").iterdir())])
    assert np.abs(written / 255 - corrector.generate(test).transpose(0, 2, 3, 1)).max() < 0.01


def test_copies_of_held_out_pictures_teach_the_generator_nothing(cli, quick):
    cli("train", *quick, "--design", "ridge", "--model_name", "decoder")
    _, valid, test = mm.load("runs/decoder").split()
    for folder in ("new", "leaky"):
        Path(folder).mkdir()
        Image.fromarray(np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)).save(
            f"{folder}/new.png"
        )
    for view in (valid, test):
        shutil.copy(view.stimuli.paths[view.images[0]], f"leaky/{view.name}.png")
    for name, more in {"none": [], "new": ["--pictures", "new"], "leaky": ["--pictures", "leaky"]}.items():
        cli("train-generator", "runs/decoder", *FLAGS, *more, "--model_name", name)

    pictures = {
        name: json.loads(Path("runs", name, "run.json").read_text())["pictures"] for name in ("none", "new", "leaky")
    }
    assert pictures["leaky"] == pictures["new"] != pictures["none"]
    assert Path("runs/leaky/model.safetensors").read_bytes() == Path("runs/new/model.safetensors").read_bytes()


def test_a_pickle_and_a_saved_run_outlive_their_temporary_source():
    train, valid, test = mm.split(mm.simulate(trials=200, voxels=10, image_size=8), valid_fraction=0.3)
    generator = mm.Generator(**SMALL).fit(mm.Ridge("tiny").fit(train, valid))
    expected, content = generator.generate(test), pickle.dumps(generator)
    temporary = generator._scratch
    generator.save("kept", data=True)
    temporary.cleanup()
    assert np.array_equal(pickle.loads(content).generate(test), expected)
    assert np.array_equal(mm.load("kept").generate(test), expected)
