"""One study with known betas, written as SPM, AFNI, FreeSurfer, MATLAB and others would write it, and read again."""

import os
import zlib
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import savemat

import mindeye_mem as mm

AFFINE = np.diag([3.0, 3, 3, 1])
MASK = np.random.default_rng(0).random((4, 5, 3)) < 0.5
PICTURES = np.array([3, 0, 5, 2, 4, 1, 4, 2, 1, 5, 0, 3])
BETAS = np.random.default_rng(1).normal(size=(12, MASK.sum())).astype(np.float32)
EVENTS = pd.DataFrame(
    {
        "run": np.repeat([1, 2], 6),
        "onset": np.tile(np.arange(6) * 12, 2),
        "stim_file": [f"img{number}.png" for number in PICTURES],
        "trial_type": np.where(PICTURES < 3, "face", "house"),
    }
)


def volumes(rows):
    whole = np.full((*MASK.shape, len(rows)), 99, np.float32)
    whole[MASK] = rows.T
    return whole


def save(path, values, kind=nib.Nifti1Image, description=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = kind(np.float32(values), AFFINE)
    if description:
        image.header["descrip"] = description
    image.to_filename(path)


def save_turned(path, values, rng):
    """The same volume, with its axes flipped and transposed at random."""
    orientation = np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)])
    nib.Nifti1Image(np.float32(values), AFFINE).as_reoriented(orientation).to_filename(path)


@pytest.fixture(autouse=True)
def events_pictures_and_mask(empty_folder):
    EVENTS.to_csv("events.tsv", sep="\t", index=False)
    save("mask.nii.gz", MASK)
    Path("stimuli").mkdir()
    for number in range(6):
        Image.new("L", (4, 4), 40 * number).save(f"stimuli/img{number}.png")


def assert_is_the_study(trials):
    assert np.array_equal(trials.betas, BETAS)
    assert [trials.stimuli.name(image) for image in trials.images] == EVENTS["stim_file"].tolist()
    assert trials.table["run"].tolist() == EVENTS["run"].tolist()


def write_spm(rng, names=None):
    """Within each run the model lists the pictures in a random order, with a button press and motion among them."""
    names = EVENTS["stim_file"].str[:-4] if names is None else names
    regressors = []
    for run, rows in EVENTS.groupby("run"):
        regressors += [(f"Sn({run}) {names[row]}*bf(1)", BETAS[row]) for row in rng.permutation(rows.index)]
        regressors += [(f"Sn({run}) {name}", -BETAS[0]) for name in ("button*bf(1)", "button*bf(2)", "R1")]
    regressors += [(f"Sn({run}) constant", -BETAS[0]) for run in (1, 2)]
    for number, (name, values) in enumerate(regressors, 1):
        description = f"spm_spm:beta ({number:04}) - {name}"
        save(f"glm/beta_{number:04}.nii", volumes(values[None])[..., 0], description=description)
    return {"betas": "glm"}


def write_afni(rng):
    """A dataset in AFNI's own format, with sub-bricks by condition, and a t-statistic after each beta."""
    labels = ["Full_Fstat"]
    rows = [-BETAS[0]]
    for condition in rng.permutation(["face", "house"]):
        for count, values in enumerate(BETAS[EVENTS["trial_type"] == condition]):
            labels += [f"{condition}#{count}_Coef", f"{condition}#{count}_Tstat"]
            rows += [values, -values]
    volumes(np.array(rows)).ravel("F").tofile("stats+orig.BRIK")
    numbers = {
        "DATASET_RANK": [3, len(rows)],
        "DATASET_DIMENSIONS": list(MASK.shape),
        "BRICK_TYPES": [3] * len(rows),
        "BRICK_FLOAT_FACS": [0.0] * len(rows),
        "SCENE_DATA": [0, 11, 1],
        "DELTA": [-3.0, -3.0, 3.0],
        "IJK_TO_DICOM_REAL": np.diag([-3.0, -3, 3, 1])[:3].ravel().tolist(),
    }
    attributes = [
        ("integer" if isinstance(values[0], int) else "float", name, len(values), " ".join(map(str, values)))
        for name, values in numbers.items()
    ]
    for name, text in {"BYTEORDER_STRING": "LSB_FIRST", "BRICK_LABS": "~".join(labels)}.items():
        attributes.append(("string", name, len(text) + 1, f"'{text}~"))
    Path("stats+orig.HEAD").write_text(
        "".join("\ntype = {}-attribute\nname = {}\ncount = {}\n{}\n".format(*parts) for parts in attributes)
    )
    return {"betas": "stats+orig.HEAD"}


def write_beta_series(rng):
    files = []
    for (run, condition), rows in EVENTS.groupby(["run", "trial_type"]):
        files.append(f"series/sub-01_task-view_run-{run}_desc-{condition}_betaseries.nii.gz")
        save(files[-1], volumes(BETAS[rows.index]))
    return {"betas": "series" if rng.random() < 0.5 else list(rng.permutation(files))}


def write_maps_named_by_picture(rng):
    for row in rng.permutation(12):
        name = f"maps/run-{EVENTS['run'][row]}_{EVENTS['stim_file'][row][:-4]}_beta.nii"
        save(name, volumes(BETAS[[row]])[..., 0])
    return {"betas": "maps"}


def write_a_file_for_each_run(rng):
    suffix, kind = [(".nii.gz", nib.Nifti1Image), (".img", nib.Nifti1Pair), (".mgz", nib.MGHImage)][rng.integers(3)]
    pattern = rng.choice(["run{}", "sub-01_task-view_acq-fast_run-0{}_betas", "betas_run_{}"])
    for run in rng.permutation([1, 2]):
        save(f"runs/{pattern.format(run)}{suffix}", volumes(BETAS[EVENTS["run"] == run]), kind)
    return {"betas": "runs"}


def write_matlab(rng):
    cells = np.empty(2, object)
    cells[0], cells[1] = volumes(BETAS[:6]), volumes(BETAS[6:])
    contents = [{"ds": {"samples": volumes(BETAS), "note": "pilot"}}, {"betas": cells}]
    savemat("study.mat", contents[rng.integers(2)])
    return {"betas": "study.mat"}


WRITERS = [
    write_spm,
    write_afni,
    write_beta_series,
    write_maps_named_by_picture,
    write_a_file_for_each_run,
    write_matlab,
]


@pytest.mark.parametrize("seed", range(36))
def test_any_ordinary_way_of_writing_the_betas_gives_the_same_trials(seed):
    rng = np.random.default_rng(seed)
    write = WRITERS[seed % len(WRITERS)]
    options = write(rng)
    mask = MASK + rng.choice([0, 1e-17]) * rng.random(MASK.shape)  # the dust of resampling
    if write is write_matlab:  # which has no affine to turn a mask by
        save("mask.nii.gz", mask)
    else:
        save_turned("mask.nii.gz", mask, rng)
    assert_is_the_study(mm.read(".", events=[EVENTS, "events.tsv"][rng.integers(2)], **options))


def test_spms_folder_brings_its_mask():
    write_spm(np.random.default_rng(0))
    Path("mask.nii.gz").unlink()
    save("glm/mask.nii", MASK)
    assert_is_the_study(mm.read(".", betas="glm"))


def test_names_that_disagree_with_the_events_are_refused():
    write_spm(np.random.default_rng(0), EVENTS["stim_file"].str[:-4].replace("img5", "img4"))
    with pytest.raises(mm.InputError, match="img[45]"):
        mm.read(".", betas="glm")


def test_a_matlab_matrix_needs_its_order_of_voxels():
    in_matlabs_order = volumes(BETAS).T[:, MASK.T]
    savemat("betas.mat", {"betas": in_matlabs_order})
    with pytest.raises(mm.InputError, match="--voxel_order"):
        mm.read(".")
    trials = mm.read(".", voxel_order="matlab")
    cells = trials.recording.grids[1].cells
    assert np.array_equal(trials.betas, volumes(BETAS)[cells].T)


def test_rows_sorted_by_condition_return_to_their_runs():
    by_picture = EVENTS.sort_values(["stim_file", "run"])
    trials = mm.read(".", betas=BETAS[by_picture.index], events=by_picture[["run", "stim_file"]])
    by_run = by_picture.sort_values("run", kind="stable")
    assert np.array_equal(trials.betas, BETAS[by_run.index])
    assert trials.table["stim_file"].tolist() == by_run["stim_file"].tolist()


def test_a_label_of_one_hemisphere_picks_that_hemispheres_vertices():
    Path("mask.nii.gz").unlink()
    for side, columns in {"lh": slice(10), "rh": slice(10, 20)}.items():
        save(f"surface/{side}.betas.mgh", BETAS[:, columns].T[:, None, None], nib.MGHImage)
    Path("rh.V1.label").write_text("#!ascii label\n2\n7 0 0 0 0\n2 0 0 0 0\n")
    assert np.array_equal(mm.read(".", betas="surface", mask="rh.V1.label").betas, BETAS[:, [12, 17]])


def test_an_interpolated_mask_keeps_its_size():
    save("betas.nii", volumes(BETAS))
    save("mask.nii.gz", np.where(MASK, np.linspace(0.6, 1, 3), 0.3))
    assert_is_the_study(mm.read("."))


def test_gods_numbers_name_imagenets_pictures():
    for name in ("n01518878_5958", "n01443537_22500"):
        Image.new("L", (4, 4), len(name)).save(f"stimuli/{name}.JPEG")
    Path("events.tsv").unlink()
    Path("mask.nii.gz").unlink()
    with h5py.File("Subject1.h5", "w") as file:
        file["dataset"] = np.column_stack([BETAS[:2, :8], [1, 1], [1518878.005958, 1443537.0225]])
        file["metadata/key"] = [b"VoxelData", b"Run", b"stimulus_id"]
        file["metadata/value"] = np.where(np.vstack([np.arange(10) < 8, np.eye(10)[8:]]), 1, np.nan)
    trials = mm.read(".", betas="Subject1.h5")
    assert [trials.stimuli.name(image) for image in trials.images] == ["n01518878_5958.JPEG", "n01443537_22500.JPEG"]
    assert np.array_equal(trials.betas, BETAS[:2, :8])


def test_a_flipped_bit_in_a_compressed_file_is_refused():
    save("plain.nii", volumes(BETAS))
    stored = bytearray(zlib.compress(Path("plain.nii").read_bytes(), level=0, wbits=31))
    Path("betas.nii.gz").write_bytes(stored)
    assert_is_the_study(mm.read("."))
    stored[1000] ^= 1
    Path("betas.nii.gz").write_bytes(stored)
    with pytest.raises(mm.InputError, match="CRC"):
        mm.read(".")


def test_an_empty_out_folder_works_where_a_rename_cannot_replace_one(cli, monkeypatch):
    def as_on_windows(rename):
        def refusing(source, target, **options):
            if Path(target).is_dir():
                raise PermissionError(13, "Access is denied")
            rename(source, target, **options)

        return refusing

    monkeypatch.setattr(os, "replace", as_on_windows(os.replace))
    monkeypatch.setattr(os, "rename", as_on_windows(os.rename))
    Path("out").mkdir()
    cli("simulate", "--out", "out", "--trials", 60, "--voxels", 10, "--image_size", 8)
    assert len(mm.read("out")) == 60
