"""A library of pictures that nobody was scanned for: what enters it, what it teaches, and what it lends."""

import json
import shutil
import signal
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

import mindeye_mem as mm
from mindeye_mem._examples import small_clip
from mindeye_mem.data.stimuli import smoothed, write_picture
from mindeye_mem.decoding import network
from mindeye_mem.decoding.task import DecodeTask
from mindeye_mem.targets.library import open_library
from mindeye_mem.train.stepper import Stepper

SMALL = {"input_width": 16, "memory_width": 16, "width": 16, "num_epochs": 2, "views": 1}
ALTERATIONS = {
    "same.png": lambda picture: picture,
    "small.jpg": lambda picture: picture.resize((24, 24)),
    "large.webp": lambda picture: picture.resize((150, 100)),
    "grey.png": lambda picture: picture.convert("L"),
    "dim.jpg": lambda picture: ImageEnhance.Brightness(picture).enhance(0.7),
    "mirrored.png": ImageOps.mirror,
    "trimmed.jpg": lambda picture: picture.crop((2, 1, 46, 47)),
}


def clouds(folder, count, seed):
    """Smooth random pictures, no two of which are alike."""
    Path(folder).mkdir(parents=True)
    noise = torch.from_numpy(np.random.default_rng(seed).normal(size=(count, 3, 48, 48))).float()
    for number, picture in enumerate((0.5 + 1.5 * smoothed(noise, 0.05)).clamp(0, 1)):
        write_picture(Path(folder, f"cloud{number:03}.png"), picture.numpy())


@pytest.fixture
def parts(cli):
    clouds("shown", 120, seed=0)
    clouds("library", 40, seed=1)
    cli("simulate", "--out", "study", "--pictures", "shown", "--trials", 240, "--voxels", 60)
    return mm.split(mm.read("study"), valid_fraction=0.15)


def flags(settings):
    return [part for name, value in settings.items() for part in (f"--{name}", value)]


@pytest.mark.draws
def test_altered_copies_of_held_out_pictures_are_never_used(cli, parts):
    clean = mm.Decoder("tiny", pictures="library", **SMALL).fit(parts.train, parts.valid)
    expected = clean.generate(parts.test)
    Path("library/planted").mkdir()
    for image in np.union1d(parts.valid.images, parts.test.images):
        for name, alter in ALTERATIONS.items():
            alter(Image.open(parts.test.stimuli.paths[image])).save(f"library/planted/{image}-{name}", quality=40)
    Path("library/torn.png").write_bytes(Path("library/cloud000.png").read_bytes()[:300])

    data = ["--data_path", "study", "--valid_fraction", 0.15, "--preset", "tiny"]
    assert "torn.png" in cli("train", *data, *flags(SMALL), "--pictures", "library", "--model_name", "run")
    planted = mm.load("runs/run")
    assert planted.choices["library_pictures"][1] == clean.choices["library_pictures"][1]
    assert np.allclose(planted.generate(parts.test), expected, atol=1e-3)

    cli("generate", "runs/run", "--out", "out")
    sources = pd.read_csv("out/sources.csv")
    assert not sources["source"].str.contains("planted|torn").any()
    assert sources["file"].tolist() == sorted({parts.test.stimuli.name(image) for image in parts.test.images})
    assert sorted(path.name for path in Path("out/blur").iterdir()) == sources["file"].tolist()
    assert "borrowed" in Path("runs/run/report.html").read_text()
    cli("eval", "--true", "study/stimuli", "--reconstructions", "out/sample", "--metrics", "pixcorr")


def test_a_new_sessions_pictures_are_guarded_too(cli, parts):
    mm.Encoding("tiny", pictures="library").fit(parts.train, out="run")
    cli("simulate", "--out", "later", "--pictures", "library", "--trials", 20, "--repeats", 2, "--voxels", 60)
    later = mm.read("later")
    mm.load("run").write(later, "out")
    library = mm.load("run")._renderer(later, None).library
    files = {library.stimuli.name(image) for image in library.images[library.images >= 120]}
    assert files == {f"cloud{number:03}.png" for number in range(10, 40)}


def test_no_view_of_a_picture_lends_to_its_own_trial(parts):
    decoder = mm.Decoder("tiny", **SMALL | {"views": 4}).fit(parts.train, parts.valid)
    some = parts.train[:30]
    library = decoder._renderer(some, None).library
    lenders = {library.stimuli.name(image).partition(",")[0] for image in library.images}
    assert len(lenders) > 20
    assert not lenders & {some.stimuli.name(image) for image in some.images}


def test_fine_gratings_are_too_faint_to_be_let_in():
    Path("gratings").mkdir()
    x, y = np.meshgrid(*[np.linspace(-1, 1, 128)] * 2)
    for number, angle in enumerate(np.linspace(0, 3, 30)):
        grating = np.cos((50 + number) * (x * np.cos(angle) + y * np.sin(angle))) * np.exp(-4 * (x**2 + y**2))
        write_picture(Path(f"gratings/{number}.png"), np.stack([0.5 + grating / 2] * 3))
    train, _, test = mm.split(mm.simulate(pictures="gratings", trials=60, voxels=5), valid_fraction=0)
    library = open_library(train, "gratings", 1, Path("cache"))
    names = {library.stimuli.name(image) for image in library.images}
    assert not names & {test.stimuli.name(image) for image in test.images}


def test_a_library_that_cannot_be_checked_is_refused(cli, parts):
    mm.Encoding("tiny").fit(parts.train, out="run")
    shutil.move("study/stimuli", "moved")
    assert "cannot be kept out" in cli("generate", "run", "--out", "out", "--pictures", "moved", status=2)


def test_on_nsd_the_library_is_what_the_subject_did_not_see(cli):
    clouds("shown", 60, seed=0)
    cli("simulate", "--out", "nsd", "--layout", "nsd", "--pictures", "shown", "--trials", 100, "--voxels", 20)
    with h5py.File("nsd/coco_images_224_float16.hdf5", "r+") as file:  # the simulator writes only what was shown
        file["images"][50:] = np.random.default_rng(0).random((10, 3, 48, 48))
    trials = mm.read("nsd")
    unseen = np.setdiff1d(np.arange(len(trials.stimuli)), trials.images)
    train = mm.split(trials, valid_fraction=0).train
    assert len(unseen)
    assert set(open_library(train, "", 0, Path("cache")).images) == {*unseen, *train.images}
    assert set(open_library(train, "none", 0, Path("cache")).images) == set(train.images)


@pytest.mark.parametrize("memory", ["none", "filter", "rr", "cat", "attention"])
def test_predicted_responses_help_every_memory(memory):
    train, valid, _ = mm.split(
        mm.simulate("strong", trials=600, voxels=100, image_size=8, drift=1), valid_fraction=0.15
    )
    settings = {"memory": memory, "input_width": 64, "memory_width": 16, "width": 32, "num_past": 3, "num_epochs": 8}
    assert mm.Decoder("tiny", views=7, **settings).fit(train, valid).choices["library_helped"][1]


def test_a_library_that_does_not_help_leaves_the_network_as_without(parts, monkeypatch):
    without = mm.Decoder("tiny", **SMALL | {"views": 0}).fit(parts.train, parts.valid)
    monkeypatch.setattr(network, "_validation_score", lambda fitted, valid: 0)
    dropped = mm.Decoder("tiny", **SMALL).fit(parts.train, parts.valid, out="run")
    assert json.loads(Path("run/library.json").read_text())["helped"] is False
    assert np.array_equal(dropped.predict(parts.test).embedding, without.predict(parts.test).embedding)
    assert dropped.log["step"].equals(without.log["step"])
    assert not Path("run/without-library").exists()


def test_the_picture_counts_in_the_choice_of_an_epoch(parts, monkeypatch):
    validations = []
    validate = DecodeTask.validate

    def recorded(task, pictures):
        validations.append(validate(task, pictures))
        return validations[-1]

    monkeypatch.setattr(DecodeTask, "validate", recorded)
    mm.Decoder("tiny", image_encoder=small_clip(), **SMALL).fit(parts.train, parts.valid)
    with_library, without = validations[0], validations[-1]
    assert with_library.score == -with_library.scalars["valid/loss"]
    assert without.score == without.scalars["valid/rank_score"]


@pytest.mark.parametrize("calls", [3, 6, 8], ids=["with the library", "between", "without it"])
def test_a_stop_in_either_training_resumes_exactly(parts, monkeypatch, calls):
    decoder = mm.Decoder("tiny", pictures="library", resume_from_ckpt=True, batch_size=150, **SMALL)
    decoder.fit(parts.train, parts.valid, out="unbroken")
    steps = []

    def interrupted(stepper, number, step=Stepper.__call__):
        steps.append(number)
        if len(steps) == calls:
            signal.raise_signal(signal.SIGUSR1)
        return step(stepper, number)

    monkeypatch.setattr(Stepper, "__call__", interrupted)
    with pytest.raises(mm.Stopped):
        decoder.fit(parts.train, parts.valid, out="stopped")
    assert Path("stopped/without-library").exists() == (calls == 8)
    Path("library/cloud000.png").rename("aside.png")
    with pytest.raises(mm.InputError, match="library: was"):
        decoder.fit(parts.train, parts.valid, out="stopped")
    Path("aside.png").rename("library/cloud000.png")
    decoder.fit(parts.train, parts.valid, out="stopped")
    for name in ("model.safetensors", "join.safetensors", "library.json"):
        assert Path("stopped", name).read_bytes() == Path("unbroken", name).read_bytes()


def test_a_library_that_has_moved(cli, parts):
    mm.Ridge("tiny", pictures="library").fit(parts.train, out="run")
    shutil.move("library", "elsewhere")
    assert "--pictures" in cli("generate", "run", "--out", "out", status=2)
    cli("generate", "run", "--out", "out", "--pictures", "elsewhere")
    assert Path("out/grid.png").exists()
