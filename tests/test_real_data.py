"""Real responses: Miyawaki et al. 2008 in every format, macaque V4, sweeping bars, and the Haxby et al. 2001 slice."""

import shutil
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pooch
import pytest
from PIL import Image
from scipy.io import savemat

import mindeye_mem as mm
from mindeye_mem.files import cache_folder


@pytest.fixture(scope="module")
def miyawaki(real_data):
    return mm.read(real_data / "miyawaki")


def pictures(trials):
    return trials.stimuli.load(trials.images, 10).numpy()


def test_the_tiny_preset_decodes_real_fmri(cli, real_data):
    folder = real_data / "miyawaki"
    cli("train", "--data_path", folder, "--preset", "tiny", "--memory", "none")
    cli("predict", "runs/tiny-none-1", "--data_path", folder, "--out", "test.npz")
    decoded, events = np.load("test.npz"), pd.read_csv(folder / "events.tsv", sep="\t")
    figures = np.stack([np.asarray(Image.open(folder / f"stimuli/{i:04}.png")).ravel() for i in range(10)])
    own = events["stim_file"].str[:4].astype(int).to_numpy()[decoded["trial"]]
    r = np.corrcoef(decoded["image"].mean(1).reshape(20, -1), figures)[:20, 20:]
    print(f"pixel correlation {r[np.arange(20), own].mean():.3f}, identification {(r.argmax(1) == own).mean():.0%}")
    assert r[np.arange(20), own].mean() >= 0.9
    assert (r.argmax(1) == own).mean() >= 0.8


@pytest.fixture
def downloads(real_data, tmp_path, monkeypatch):
    """A cache that holds the published files already, on a machine where any download fails."""

    def offline(self, url, *arguments):
        raise OSError("no connection")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", offline)
    (folder := cache_folder() / "downloads").mkdir(parents=True)
    for name in ("v4/images_201025.zip", "v4/responses_201025.npy", "matlab/V1_mean_figure.mat"):
        shutil.copyfile(real_data / name, folder / Path(name).name)
    return folder


def test_fetch_gives_the_published_miyawaki_data(downloads, miyawaki, capsys):
    trials = mm.fetch("miyawaki", out="mine")
    assert np.array_equal(trials.betas, miyawaki.betas)
    assert np.array_equal(pictures(trials), pictures(miyawaki))
    assert trials.table[["run", "split"]].equals(miyawaki.table[["run", "split"]])
    assert "BSD 3-clause" in capsys.readouterr().err
    assert "Miyawaki" in Path("mine/CREDIT.txt").read_text()


def test_fetch_refuses_a_file_with_another_digest(downloads):
    (downloads / "V1_mean_figure.mat").write_bytes(b"something else")
    with pytest.raises(mm.InputError, match="no connection.*put it in"):
        mm.fetch("miyawaki")
    assert not list((cache_folder() / "studies").iterdir())


def test_the_encoding_model_identifies_photographs_from_v4(cli, downloads, real_data):
    trials = mm.fetch("v4", out="v4")
    events = pd.read_csv("v4/events.tsv", sep="\t")
    assert events.equals(pd.read_csv(real_data / "v4/events.tsv", sep="\t"))
    assert trials.betas.shape == (1200, 89)

    flags = ["--preset", "tiny", "--design", "encoding", "--memory", "none", "--feature_net", "resnet18.a1_in1k"]
    cli("train", "--data_path", "v4", *flags, "--model_name", "v4")
    cli("identify", "runs/v4", "--top", 1, "--out", "found.csv")
    found = pd.read_csv("found.csv")
    right = found["picture"] == events["stim_file"].to_numpy()[found["trial"]]
    assert len(found) == 300
    assert right.mean() >= 0.9
    assert abs(right.mean() - found["probability"].mean()) < 0.04


def test_bars_are_found_and_history_does_no_harm(real_data):
    train, _, test = mm.split(mm.read(real_data / "bars"))
    alone, remembering = (mm.Encoding("tiny", memory=memory).fit(train) for memory in ("none", "filter"))
    assert remembering.choices["held_out_by"][1] == "run"
    assert remembering.evaluate(test)["value"][0] >= max(0.3, alone.evaluate(test)["value"][0] - 0.02)


def write_betas(name, betas):
    mask = (np.random.default_rng(0).permutation(1000) < 797).reshape(10, 10, 10)
    volumes = np.full((10, 10, 10, 80), np.nan, np.float32)
    volumes[mask] = betas.T
    if name == "betas.npz":
        np.savez(name, responses=betas.T)
    elif name == "betas.mat":
        savemat(name, {"betas": betas})
    elif name in ("betas.h5", "v73.mat"):
        with h5py.File(name, "w", userblock_size=512) as file:
            file["betas"] = betas.T if name == "v73.mat" else betas
    elif name == "glmsingle.hdf5":
        with h5py.File(name, "w") as file:
            file["betasmd"], file["R2"] = betas.T[:, None, None], np.ones((797, 2))
    else:
        nib.save(nib.Nifti1Image(mask.astype(np.uint8), np.eye(4)), "mask.nii")
        if name == "betas.nii.gz":
            nib.save(nib.Nifti1Image(volumes, np.eye(4)), name)
        else:
            np.save(name, {"betasmd": volumes, "R2": volumes[..., 0]})


@pytest.mark.parametrize(
    "name", ["betas.npz", "betas.mat", "betas.h5", "v73.mat", "glmsingle.hdf5", "betas.nii.gz", "glmsingle.npy"]
)
def test_every_format_gives_the_same_trials(real_data, miyawaki, name):
    write_betas(name, miyawaki.betas)
    for run, table in pd.read_csv(real_data / "miyawaki/events.tsv", sep="\t").groupby("run"):
        table.drop(columns="run").to_csv(f"sub-1_task-view_run-{run}_events.tsv", sep="\t", index=False)
    trials = mm.read(name, stimuli=real_data / "miyawaki/stimuli", trust=name == "glmsingle.npy")
    assert np.array_equal(trials.betas, miyawaki.betas)
    assert trials.table.equals(miyawaki.table)


def test_the_published_matlab_file(real_data, miyawaki):
    path = real_data / "matlab/V1_mean_figure.mat"
    trials = mm.read(path, betas_key="R2", stimuli=path, stimuli_key="I2")
    assert np.array_equal(trials.betas, miyawaki.betas)
    assert np.array_equal(pictures(trials), pictures(miyawaki))
    assert len(np.unique(trials.images)) == 10


def test_nifti_in_and_out(real_data):
    folder = real_data / "haxby"
    labels, runs = np.loadtxt(folder / "attributes_literal.txt", str).T
    with pytest.raises(mm.InputError, match="BOLD time series"):
        mm.read(folder, betas="bold.nii.gz", events=pd.DataFrame({"run": np.arange(96) // 8}))

    events = pd.DataFrame({"run": runs, "stim_index": pd.factorize(labels)[0]})
    stand_ins = np.random.default_rng(0).random((9, 4, 4))  # the data have no pictures
    trials = mm.read(folder, betas="bold.nii.gz", events=events, stimuli=stand_ins)
    assert trials.betas.shape == (1452, 530)
    decoder = mm.Decoder("tiny", max_steps=3).fit(trials)
    values = decoder.sensitivity(trials, out="map.nii.gz")
    written, mask = nib.load(Path("map.nii.gz")), nib.load(folder / "mask.nii.gz")
    assert np.allclose(written.affine, mask.affine)
    assert b"not activation" in written.header["descrip"].item()
    r2 = nib.load(decoder.path / "r2-sub-01.nii.gz")
    assert np.array_equal(r2.get_fdata()[mask.get_fdata() > 0], decoder.r2())
    assert np.array_equal(written.get_fdata()[mask.get_fdata() > 0], values)
    assert values.min() > 0
