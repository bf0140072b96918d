"""NSD's official layout, built from its data manual. No file of NSD itself is used."""

import shutil
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import mindeye_mem as mm
from mindeye_mem.data.history import past_rows
from mindeye_mem.datasets.write import write_nsd, write_official_nsd
from mindeye_mem.targets.library import open_library

SUBJECT = Path("nsd/nsddata/ppdata/subj01")
BETAS = Path("nsd/nsddata_betas/ppdata/subj01/func1pt8mm")
AFFINE = np.diag([1.8, 1.8, 1.8, 1])


def save_volumes(path, volumes):
    """(x, y, z, trials) integers, as MATLAB writes HDF5, or as NIfTI."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".hdf5":
        with h5py.File(path, "w") as file:
            file.create_dataset("betas", data=volumes.T, chunks=(volumes.shape[3], 1, 1, 1))
    else:
        nibabel.Nifti1Image(volumes, AFFINE).to_filename(path)


def write_by_hand(labels, sessions=1):
    """All but the betas and the pictures. Picture 73KID = 3 is shared, and a blank follows each run's second trial."""
    for name in ("nsdgeneral", "prf-visualrois"):
        save_volumes(SUBJECT / f"func1pt8mm/roi/{name}.nii.gz", labels.clip(max=1) if name == "nsdgeneral" else labels)
    runs = np.repeat(np.arange(12) + 1, [63, 62] * 6)
    one = pd.DataFrame({"RUN": runs, "TRIAL": pd.Series(runs).groupby(runs).cumcount() + 1})
    table = pd.concat([one.assign(SUBJECT=1, SESSION=number + 1) for number in range(sessions)], ignore_index=True)
    table["73KID"] = table["10KID"] = table.index % 50 + 1
    seconds = 400 * table["RUN"] + 4 * (table["TRIAL"] + (table["TRIAL"] > 2))
    table["TIME"] = 250 + table["SESSION"] + seconds / 86_400
    table["RT"] = np.where(table.index % 7, 812.5, np.nan)
    (SUBJECT / "behav").mkdir()
    table.to_csv(SUBJECT / "behav/responses.tsv", sep="\t", index=False, na_rep="NaN")
    Path("nsd/nsddata/experiments/nsd").mkdir(parents=True)
    savemat("nsd/nsddata/experiments/nsd/nsd_expdesign.mat", {"sharedix": [[3, 60]]})


def z_scored(betas, is_test):
    return (betas - betas[~is_test].mean(0)) / betas[~is_test].std(0)


@pytest.fixture
def volumes():
    rng = np.random.default_rng(0)
    labels = rng.integers(-1, 4, (4, 5, 3)).astype(np.int16)
    write_by_hand(labels, sessions=2)
    return labels, rng.integers(-900, 900, (4, 5, 3, 750)).astype(np.int16)


@pytest.mark.parametrize("suffix", [".hdf5", ".nii.gz", ".nii"])
def test_each_beta_lands_on_its_trial_and_voxel(volumes, suffix):
    labels, values = volumes
    save_volumes(BETAS / f"betas_fithrf/betas_session02{suffix}", values)
    trials = mm.read("nsd")
    is_test = trials.images == 2
    assert np.allclose(trials.betas, z_scored(values[labels > 0].T, is_test), atol=1e-4)
    assert (trials.table["split"] == "test").tolist() == is_test.tolist()
    assert trials.table[["trial", "session", "onset"]][:3].to_numpy().tolist() == [
        [750, 2, 0],
        [751, 2, 4],
        [752, 2, 12],
    ]
    assert trials.table["rt"].dropna().unique().tolist() == [812.5]
    assert np.array_equal(mm.as_map(np.ones(trials.betas.shape[1]), trials).get_fdata(), labels > 0)


def test_versions_and_regions(volumes, cli):
    labels, values = volumes
    save_volumes(BETAS / "betas_fithrf/betas_session01.hdf5", -values)
    save_volumes(BETAS / "betas_fithrf_GLMdenoise_RR/betas_session01.hdf5", values)
    assert np.array_equal(mm.read("nsd").betas, -mm.read("nsd", betas="b2").betas)

    names = Path("nsd/nsddata/freesurfer/subj01/label/prf-visualrois.mgz.ctab")
    names.parent.mkdir(parents=True)
    names.write_text("0 Unknown\n1 V1v\n2 V1d\n3 V2v\n")
    v1 = mm.read("nsd", mask="prf-visualrois:V1v,V1d")
    assert np.array_equal(v1.recording.grids[1].mask, np.isin(labels, [1, 2]))
    assert np.array_equal(v1.betas, mm.read("nsd", mask="prf-visualrois:1,2").betas)
    assert "nsd_stimuli.hdf5" in cli("inspect", "--data_path", "nsd")
    for flags, cause in {
        "--mask streams": "prf-visualrois",
        "--mask prf-visualrois:V9": "v1d",
        "--betas b9": "b1",
    }.items():
        assert cause in cli("inspect", "--data_path", "nsd", *flags.split(), status=2)


@pytest.mark.parametrize("damage", ["short", "other grid", "checksum", "sorted"])
def test_damage_is_refused(volumes, damage):
    _, values = volumes
    path = BETAS / "betas_fithrf/betas_session01.nii.gz"
    save_volumes(path, {"short": values[..., :700], "other grid": values[1:]}.get(damage, values))
    if damage == "checksum":
        path.write_bytes(path.read_bytes()[:-8] + bytes(4) + path.read_bytes()[-4:])
    if damage == "sorted":
        table = SUBJECT / "behav/responses.tsv"
        pd.read_csv(table, sep="\t").sort_values("73KID").to_csv(table, sep="\t", index=False)
    causes = {"short": "has 700 trials", "other grid": "holds volumes of", "checksum": "CRC", "sorted": "their order"}
    with pytest.raises(mm.InputError, match=causes[damage]):
        mm.read("nsd")


def test_shared_pictures_of_missing_sessions_stay_out_of_the_library(volumes):
    save_volumes(BETAS / "betas_fithrf/betas_session01.hdf5", volumes[1])
    Path("nsd/nsddata_stimuli/stimuli/nsd").mkdir(parents=True)
    with h5py.File("nsd/nsddata_stimuli/stimuli/nsd/nsd_stimuli.hdf5", "w") as file:
        file["imgBrick"] = np.random.default_rng(0).integers(256, size=(62, 12, 12, 3), dtype=np.uint8)
    library = open_library(mm.split(mm.read("nsd")).train, "", views=0, cache=Path("cache"))
    assert {library.stimuli.name(image) for image in library.images} & {"2", "58", "59", "60"} == {"58", "60"}


def test_both_layouts_give_the_same_trials_and_scores(cli):
    study = mm.simulate(trials=1500, voxels=20, image_size=8)
    for session in np.split(np.arange(1500), 2):  # MindEye2's betas are z-scored so
        study.recording.betas[session] = z_scored(
            study.betas[session], (study.table["split"] == "test")[session].values
        )
    write_nsd(study, "packed")
    write_official_nsd(study, "nsd")
    packed, official = mm.read("packed"), mm.read("nsd")
    assert np.allclose(official.betas, packed.betas, atol=1 / 300)
    pd.testing.assert_frame_equal(official.table[list(packed.table)], packed.table, check_dtype=False)
    assert np.array_equal(past_rows(official), past_rows(packed))
    assert np.allclose(official.stimuli.load(official.images, 8), packed.stimuli.load(packed.images, 8), atol=1e-3)

    flags = "--preset tiny --design encoding --memory none --mask nsdgeneral --betas b3 --model_name mine"
    assert "shared1000" in cli("train", "--data_path", "nsd", *flags.split())
    shutil.move("nsd", "moved")
    assert "shared1000" in cli("eval", "runs/mine", "--data_path", "moved", "--metrics", "pixcorr")
    assert nibabel.load("runs/mine/r2-sub-01.nii.gz").shape == official.recording.grids[1].mask.shape


def test_a_flipped_mask_is_refused(volumes):
    save_volumes(BETAS / "betas_fithrf/betas_session01.hdf5", volumes[1])
    general = nibabel.load(SUBJECT / "func1pt8mm/roi/nsdgeneral.nii.gz")
    general.as_reoriented([[0, -1], [1, 1], [2, 1]]).to_filename("flipped.nii.gz")
    with pytest.raises(mm.InputError, match="another affine"):
        mm.read("nsd", mask="flipped.nii.gz")
