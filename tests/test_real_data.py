"""Real fMRI: Miyawaki et al. 2008 in every format, and the Haxby et al. 2001 slice."""

from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import savemat

import mindeye_mem as mm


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
    assert r[np.arange(20), own].mean() >= 0.9 and (r.argmax(1) == own).mean() >= 0.8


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
    assert np.array_equal(trials.betas, miyawaki.betas) and trials.table.equals(miyawaki.table)


def test_the_published_matlab_file(real_data, miyawaki):
    path = real_data / "matlab/V1_mean_figure.mat"
    trials = mm.read(path, betas_key="R2", stimuli=path, stimuli_key="I2")
    assert np.array_equal(trials.betas, miyawaki.betas) and np.array_equal(pictures(trials), pictures(miyawaki))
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
    values = mm.Decoder("tiny", max_steps=3).fit(trials).sensitivity(trials, out="map.nii.gz")
    written, mask = nib.load(Path("map.nii.gz")), nib.load(folder / "mask.nii.gz")
    assert np.allclose(written.affine, mask.affine) and b"not activation" in written.header["descrip"].item()
    assert np.array_equal(written.get_fdata()[mask.get_fdata() > 0], values) and values.min() > 0
