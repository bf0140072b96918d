"""Studies as labs and public data sets store them. Voxel 0 of the betas always holds the row's number."""

import shutil
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image
from scipy.io import savemat

import mindeye_mem as mm
from mindeye_mem.data.history import past_rows

NAMES = [f"p{n}.png" for n in range(6)]
BETAS = np.column_stack([np.arange(6), np.random.default_rng(0).normal(size=(6, 11))]).astype(np.float32)
MASK = np.arange(24).reshape(2, 3, 4) % 2 == 0
AFFINE = np.diag([2.0, 2, 2, 1])


def put(path, content):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    elif isinstance(content, dict):
        pd.DataFrame(content).to_csv(path, sep="," if path.suffix == ".csv" else "\t", index=False)
    elif isinstance(content, np.ndarray):
        np.save(path, content)
    else:
        content.to_filename(path)


def pictures(folder, names=NAMES):
    for number, name in enumerate(names):
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (number, 9, 9)).save(Path(folder, name), "png")


def volumes(rows):
    whole = np.zeros((*MASK.shape, len(rows)), np.float32)
    whole[MASK] = rows.T
    return whole


def nifti(values):
    return nib.Nifti1Image(values.astype(np.float32), AFFINE)


def cifti(rows):
    cortex = nib.cifti2.BrainModelAxis.from_surface(np.arange(rows.shape[1]), 99, "cortex_left")
    return nib.Cifti2Image(rows, (nib.cifti2.ScalarAxis([""] * len(rows)), cortex))


def gifti(rows):
    return nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(np.ascontiguousarray(row)) for row in rows])


def shown(trials):
    return [trials.stimuli.name(image) if image >= 0 else None for image in trials.images]


def is_right(trials, runs=(1, 1, 1, 2, 2, 2)):
    assert np.array_equal(trials.betas, BETAS)
    assert shown(trials) == NAMES
    assert trials.table["run"].tolist() == list(runs)
    return True


@pytest.fixture(autouse=True)
def plain_study(empty_folder):
    pictures("s/stimuli")
    put("s/events.tsv", {"run": [1, 1, 1, 2, 2, 2], "stim_file": NAMES})
    put("s/betas.npy", BETAS)


def without(*names):
    for name in names:
        Path("s", name).unlink()


def spm(rows):
    regressors = [*(f"trial{n}*bf(1)" for n in range(3)), "R1", *(f"trial{n}*bf(1)" for n in range(3)), "constant"]
    rows = iter(rows)
    for number, name in enumerate(regressors, 1):
        image = nifti(volumes(next(rows)[None] if "bf" in name else np.ones((1, 12)))[..., 0])
        image.header["descrip"] = f"spm_spm:beta ({number:04}) - Sn({1 + (number > 4)}) {name}"
        yield f"betas/beta_{number:04}.nii", image
    yield "betas/ResMS.nii", image


PIECES = {
    "a NIfTI a run": {f"betas/run-{n}_betas.nii.gz": nifti(volumes(BETAS[a : a + 3])) for n, a in ((1, 0), (2, 3))},
    "a NIfTI a trial": {f"betas/t{n + 8}.nii": nifti(volumes(BETAS[[n]])[..., 0]) for n in range(6)},
    "a vector a trial": {f"betas/t{n + 8}.npy": BETAS[n] for n in range(6)},
    "transposed runs": {"betas/a9.npy": BETAS[:3].T, "betas/a10.npy": BETAS[3:].T},
    "SPM": dict(spm(BETAS)),
    "AFNI": {"betas.nii.gz": nifti(volumes(BETAS)[:, :, :, None])},
    "CIFTI": {"betas.dscalar.nii": cifti(BETAS)},
    "regions": {"betas/LHPPA.npy": BETAS[:, :5], "betas/RHPPA.npy": BETAS[:, 5:]},
    "regions by run": {
        f"betas/V{region}_run{run}.npy": BETAS[3 * run - 3 : 3 * run, 6 * region - 6 : 6 * region]
        for region in (1, 2)
        for run in (1, 2)
    },
    "trials within runs": {f"betas/run-{n // 3 + 1}_trial-{n % 3}.npy": BETAS[n] for n in range(6)},
    "subjects side by side": {"betas/sub-01_betas.npy": BETAS, "betas/sub-02_betas.npy": -BETAS},
    "GIFTI by run and hemisphere": {
        f"betas/run-{run}_hemi-{side}.func.gii": gifti(BETAS[rows, columns])
        for run, rows in ((1, slice(3)), (2, slice(3, 6)))
        for side, columns in (("L", slice(6)), ("R", slice(6, 12)))
    },
}


@pytest.mark.parametrize("layout", PIECES)
def test_betas_in_any_pieces(layout):
    without("betas.npy")
    for name, content in (
        PIECES[layout] | {"mask.nii.gz": nifti(MASK)} if "regions" not in layout else PIECES[layout]
    ).items():
        put(f"s/{name}", content)
    assert is_right(mm.read("s"))


def test_lists_and_patterns_of_files(cli):
    for name, rows in {
        "pre": BETAS[:3],
        "post": BETAS[3:],
        "r1": BETAS[:2],
        "r2": BETAS[2:3],
        "r10": BETAS[3:],
    }.items():
        put(f"s/{name}.npy", rows)
    assert is_right(mm.read("s", betas=["pre.npy", Path("s/post.npy")]))
    assert is_right(mm.read("s", betas="r*.npy"))
    assert "in their order" in cli("inspect", "--data_path", "s", "--betas", "p*.npy", status=2)
    assert "sorted as text" in cli("inspect", "--data_path", "s", "--betas", "r1.npy", "r10.npy", "r2.npy", status=2)
    put("s/pre.npy", BETAS[:4])
    put("s/post.npy", BETAS[4:])
    assert "pre.npy has 4 trials" in cli("inspect", "--data_path", "s", "--betas", "pre.npy", "post.npy", status=2)


def test_files_of_other_times_are_never_regions(cli):
    without("events.tsv", "betas.npy")
    for session, rows in {1: slice(3), 2: slice(3, 6)}.items():
        put(f"s/betas/run1_sess{session}.npy", BETAS[rows])
        put(f"s/sub-01/ses-{session}/sub-01_ses-{session}_run-1_events.tsv", {"stim_file": NAMES[rows], "session": 1})
    assert is_right(mm.read("s"), [1] * 6)
    assert np.array_equal(mm.read("s", sessions="2").betas, BETAS[3:])
    put("s/events.tsv", {"session": [1, 1, 1, 2, 2, 2], "stim_file": NAMES})
    assert "sessions 2, 1, but the events of 1, 2" in cli("inspect", "--data_path", "s", "--sessions", 2, 1, status=2)
    put("s/events.tsv", {"stim_file": NAMES[:3]})
    assert "6 trials of 12 voxels" in cli("inspect", "--data_path", "s", status=2)


def test_columns_that_only_sound_like_ours():
    others = {"subject": ["dog"] * 3 + ["cat"] * 3, "chunk": [1, 2] * 3}
    put("s/events.tsv", {"stim_file": NAMES} | others)
    put("s/run-1_label.txt", "V1\nV2")
    with pytest.raises(mm.InputError, match="give --columns run="):
        mm.read("s", columns={"subject": ""})
    assert is_right(mm.read("s", columns={"subject": "", "run": ""}), [1] * 6)


def test_a_data_frames_labels_are_no_voxels():
    with h5py.File("s/frame.h5", "w") as file:
        file["d/block0_values"] = np.column_stack([BETAS, np.ones(6)])
        file["d/block0_items"] = np.array([*(f"v{n}" for n in range(12)), "run"], "S")
    assert is_right(mm.read("s", betas="frame.h5"))


def test_images_and_masks_in_memory():
    runs = [nifti(volumes(BETAS[:3])), nifti(volumes(BETAS[3:]))]
    for betas, mask in [
        (runs, nifti(MASK)),
        (nifti(volumes(BETAS)), MASK),
        (volumes(BETAS), MASK),
        (cifti(BETAS), None),
    ]:
        assert is_right(mm.read("s", betas=betas, mask=mask))
    assert np.array_equal(mm.read("s", betas=cifti(BETAS), mask=np.arange(12) < 4).betas, BETAS[:, :4])


@pytest.mark.parametrize("masked", [False, True])
def test_glmsingle(masked, cli):
    without("betas.npy")
    put("s/mask.nii.gz", nifti(MASK))
    for model, scale in {"TYPEB_FITHRF": 2, "TYPED_FITHRF_GLMDENOISE_RR": 1}.items():
        with h5py.File(f"s/{model}.hdf5", "w") as file:
            file["betasmd"] = scale * (BETAS.T[:, None, None] if masked else volumes(BETAS))
            file["noisepool"] = h5py.Empty("f")
    assert is_right(mm.read("s"))
    assert is_right(mm.read("s", betas="."))
    put("s/events.tsv", {"stim_file": NAMES[:4]})
    assert "a row for each showing" in cli("inspect", "--data_path", "s", status=2)


def test_a_matlab_matrix_of_bdpy_is_refused():
    savemat("s/Subject1.mat", {"dataSet": BETAS, "metaData": {"key": "Run", "value": np.eye(2, 12)}})
    with pytest.raises(mm.InputError, match="labels beside the voxels"):
        mm.read("s", betas="Subject1.mat", betas_key="dataSet")


def test_training_and_test_variables():
    images = np.random.default_rng(0).random((6, 9))
    savemat("d.mat", {"fmriTrn": BETAS[:3], "fmriTest": BETAS[3:], "stimTrn": images[:3], "stimTest": images[3:]})
    trials = mm.read("d.mat", betas_key="fmriTrn,fmriTest", stimuli="d.mat", stimuli_key="stimTrn,stimTest")
    assert np.array_equal(trials.betas, BETAS)
    assert trials.table["split"].tolist() == ["train"] * 3 + ["test"] * 3
    assert np.allclose(trials.stimuli.picture(trials.images[5])[0], images[5].reshape(3, 3, order="F"))


def test_averages_in_name_order_have_no_history():
    put("a/fmri/lh_fmri.npy", BETAS[:, :5])
    put("a/fmri/rh_fmri.npy", BETAS[:, 5:])
    pictures("a/images")
    assert is_right(trials := mm.read("a", betas="fmri", stimuli="images"), [1] * 6)
    assert (past_rows(trials) == -1).all()


def test_psychopy_log():
    without("events.tsv")
    names = ["", *NAMES[:2], "blank.png", *NAMES[2:], ""]
    log = {
        "current_image": names,
        "is_blank_trial": ["", 0, 0, 1, 0, 0, 0, 0, ""],
        "run_num": ["", *[0] * 4, 1, 1, 1, ""],
    }
    put("s/events.csv", log | {"session": ["001"] * 8 + [""], "key.rt": [0.5] * 9})
    assert is_right(trials := mm.read("s"), [0, 0, 0, 1, 1, 1])
    assert trials.table["key.rt"].sum() == 3
    assert shown(mm.read("s", betas=np.eye(7, 9)))[1:4] == ["p1.png", None, "p2.png"]


def test_eprime(cli):
    without("events.tsv")
    head = "STRING\tINTEGER\tSTRING\tSTRING\rEXPNAME\tSESSION\tVARIABLE\tVARIABLE\r"
    head += "ExperimentName\tSession\tBlock\tPicture\r"
    put("s/events.txt", head + "".join(f"demo\t1\t{n // 3 + 1}\t{name}\r" for n, name in enumerate(NAMES)))
    assert "--columns run=Block" in cli("inspect", "--data_path", "s")
    assert is_right(mm.read("s", columns={"run": "Block"}))
    Path("s/events.txt").write_text("*** Header Start ***\nSession: 1\n", "utf-16")
    assert "E-DataAid" in cli("inspect", "--data_path", "s", status=2)


def test_workbook_and_list():
    without("events.tsv")
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("trials")
    for row in [["Study 1"], [], ["Run", "Stim File"], *zip([1, 1, 1, 2.0, 2.0, "2"], NAMES)]:
        sheet.append(row)
    book.save("s/events.xlsx")
    assert is_right(mm.read("s"))
    book.copy_worksheet(sheet)
    book.save("s/events.xlsx")
    with pytest.raises(mm.InputError, match="has events in the sheets"):
        mm.read("s")
    put("s/names.txt", "\n".join(name.removesuffix(".png") for name in NAMES))
    assert is_right(mm.read("s", events="names.txt"), [1] * 6)


def test_rows_that_are_no_trials(cli):
    kinds = ["A", "B", "A", "n/a", "B", "A", "B"]
    put("s/events.tsv", {"run": [1] * 4 + [2] * 3, "kind": kinds, "stim_file": [*NAMES[:3], "rest.png", *NAMES[3:]]})
    assert "that count: 'kind!=n/a'" in cli("inspect", "--data_path", "s", status=2)
    assert is_right(mm.read("s", rows="kind!=n/a"))
    assert "no row has the value 'C'" in cli("inspect", "--data_path", "s", "--rows", "kind=A,B,C")


def test_a_missing_column_is_named(cli):
    put("s/events.tsv", {"condition": NAMES, "previous_image": NAMES[::-1]})
    assert "--columns stim_file=condition" in cli("train", "--data_path", "s", "--preset", "tiny", status=2)
    assert shown(mm.read("s", columns={"stim_file": "condition"})) == NAMES


def test_sessions_tasks_and_inheritance(cli):
    without("events.tsv")
    for session, names in {"train01": NAMES[:3], "test01": NAMES[3:]}.items():
        put(f"s/sub-X/ses-{session}/func/sub-X_ses-{session}_task-view_events.tsv", {"stim_file": names})
    put("s/sub-X/ses-test01/func/sub-X_ses-test01_task-localizer_events.tsv", {"stim_file": ["other.png"]})
    assert "localizer, view" in cli("inspect", "--data_path", "s", status=2)
    assert "--sessions" in cli("inspect", "--data_path", "s", "--task", "view", status=2)
    trials = mm.read("s", task="view", sessions=["train*", "test*"], test_rows="session=test*")
    assert is_right(trials)
    assert (trials.subjects, trials.table["split"].tolist()) == (["X"], ["train"] * 3 + ["test"] * 3)
    shutil.rmtree("s/sub-X")
    put("s/task-view_events.tsv", {"stim_file": NAMES[:3]})
    for run in (1, 2):
        put(f"s/sub-01/betas/sub-01_task-view_run-{run}.npy", BETAS[3 * run - 3 : 3 * run])
    assert shown(mm.read("s")) == NAMES[:3] * 2


def dated():
    without("events.tsv")
    for day, names in {"28012023": NAMES[:3], "03022023": NAMES[3:]}.items():
        put(f"s/sub-01/ses-{day}/func/sub-01_ses-{day}_run-1_events.tsv", {"stim_file": names})


def indexed(indices, stimuli):
    shutil.rmtree("s/stimuli")
    put("s/stimuli.npy", stimuli)
    put("s/events.tsv", {"stim_index": indices})


def in_matlab():
    without("betas.npy")
    savemat("s/betas.mat", {"betas": BETAS})
    put("s/mask.nii.gz", nifti(MASK))


AMBIGUOUS = {
    "sorted as text": lambda: put("s/events.tsv", {"run": [1, 1, 10, 10, 2, 2], "stim_file": NAMES}),
    "look like dates": dated,
    "falls within a run": lambda: put("s/events.tsv", {"trial": [3, 1, 2, 4, 5, 6], "stim_file": NAMES}),
    "--betas_order": lambda: put("s/labels.txt", "\n".join(NAMES[::-1])),
    "count from 1": lambda: indexed(range(1, 7), np.random.default_rng(0).random((7, 4, 4))),
    "If they are features": lambda: indexed(range(6), np.random.default_rng(0).random((6, 1024))),
    "12 bits": lambda: Image.fromarray(np.full((8, 8), 4000, np.uint16)).save("s/stimuli/p0.png"),
    "--voxel_order": in_matlab,
}
SURPRISING = {
    "is subject 2's": lambda: (without("events.tsv"), put("s/sub-02_run-1_events.tsv", {"stim_file": NAMES})),
    "'subject' is 2": lambda: put("s/events.tsv", {"subject": 2, "stim_file": NAMES}),
    "an atlas": lambda: put("s/mask.nii.gz", nifti(MASK * np.arange(1, 5))),
    "probabilities": lambda: put("s/mask.nii.gz", nifti(MASK * np.linspace(1, 0.6, 4))),
}


@pytest.mark.parametrize("cause", AMBIGUOUS)
def test_what_may_be_misread_is_refused(cause, cli):
    AMBIGUOUS[cause]()
    assert cause in cli("train", "--data_path", "s", "--preset", "tiny", status=2)


@pytest.mark.parametrize("doubt", SURPRISING)
def test_what_is_right_but_surprising_gets_a_warning(doubt, cli):
    assert "Warning" not in cli("inspect", "--data_path", "s")
    SURPRISING[doubt]()
    assert any(doubt in line for line in cli("inspect", "--data_path", "s").split("\n") if line.startswith("Warning"))


def test_betas_follow_the_list_of_their_pictures():
    put("s/labels.txt", "\n".join(NAMES[::-1]))
    assert is_right(mm.read("s", betas_order="none"))
    assert np.array_equal(mm.read("s", betas_order="labels.txt").betas, BETAS[::-1])
    put("s/run-1_label.txt", "p2\np0\np1")
    put("s/run-2_label.txt", "p3\np4\np5")
    assert mm.read("s").betas[:, 0].tolist() == [1, 2, 0, 3, 4, 5]


def test_dates_in_a_given_order():
    dated()
    assert is_right(mm.read("s", sessions=["28012023", "03022023"]), [1] * 6)


def test_one_table_for_several_subjects(cli):
    put("s/events.tsv", {"subject": [1] * 6 + [2] * 6, "run": [1, 1, 1, 2, 2, 2] * 2, "stim_file": NAMES[::-1] + NAMES})
    assert is_right(mm.read("s", subj=2))
    put("s/betas.npy", np.vstack([BETAS, BETAS])[:, :9])
    assert "cannot hold several subjects" in cli("inspect", "--data_path", "s", status=2)


@pytest.mark.parametrize("flags", ["--sessions 1", "--task view", "--voxel_order matlab", "--columns run=Block"])
def test_a_flag_with_nothing_to_act_on_is_refused(flags, cli):
    assert flags.split()[0].strip("-") in cli("inspect", "--data_path", "s", *flags.split(), status=2)


@pytest.fixture
def simulated():
    trials = mm.simulate(trials=150, voxels=12, image_size=8)
    return trials.betas, {"events": trials.table[["run"]], "stimuli": trials.stimuli.load(trials.images, 8)}


def test_maps_go_back_as_they_came(simulated):
    betas, rest = simulated
    savemat("m.mat", {"betas": betas})
    put("lh.func.gii", gifti(betas[:, :5]))
    put("rh.func.gii", gifti(betas[:, 5:]))
    surfaces = mm.Encoding("tiny").fit(trials := mm.read(betas="?h.func.gii", **rest))
    left = nib.load(surfaces.path / "r2-sub-01_hemi-L.func.gii")
    assert np.array_equal(left.agg_data(), surfaces.r2()[:5])
    values = surfaces.sensitivity(mm.read(betas=cifti(betas), **rest), "map.dscalar.nii")
    assert np.array_equal(nib.load("map.dscalar.nii").get_fdata()[0], values)
    matlab = mm.Encoding("tiny").fit(mm.read(betas="m.mat", mask=nifti(MASK), voxel_order="matlab", **rest))
    r2 = nib.load(matlab.path / "r2-sub-01.nii.gz").get_fdata()
    assert np.array_equal(r2.ravel("F")[MASK.ravel("F")], matlab.r2())
    with pytest.raises(mm.InputError, match="--voxel_order matlab"):
        matlab.predict(mm.read(betas=volumes(betas), mask=MASK))
    again = mm.read(betas=volumes(betas), mask=MASK, voxel_order="matlab")
    assert np.array_equal(again.betas[0], volumes(betas)[..., 0].ravel("F")[MASK.ravel("F")])
    with pytest.raises(mm.InputError, match="or .func.gii"):
        surfaces.sensitivity(trials, "other.nii.gz")


def test_live_takes_volumes(simulated):
    betas, rest = simulated
    for given, mask in [({"betas": nifti(volumes(betas)), "mask": MASK}, None), ({"betas": betas}, nifti(MASK))]:
        decoder = mm.load(mm.Encoding("tiny").fit(mm.read(**given, **rest), out=f"run{mask is None}").path)
        expected, volume = decoder.live()(betas[0]).image, volumes(betas)[..., 0]
        for trial in (volume, nifti(volume)):
            assert np.array_equal(decoder.live(mask=mask)(trial).image, expected)
    with pytest.raises(mm.InputError, match="give `live` the betas' `mask`"):
        decoder.live()(volume)


def test_subjects_with_labels_all_the_way(cli):
    cli("simulate", "--out", "two", "--trials", 200, "--voxels", 20, "--image_size", 8, "--subj", 1, 2)
    Path("two/sub-02").rename("two/sub-NA")
    flags = ["--data_path", "two", "--subj", "NA", 1, "--preset", "tiny", "--num_epochs", 1, "--valid_fraction", 0.2]
    assert "subject NA, test split" in cli("train", *flags, "--model_name", "a")
    cli("train", *flags, "--model_name", "a", "--resume_from_ckpt")
    assert "Warning" not in cli("identify", "runs/a", "--top", 1, "--out", "found.csv")
    assert pd.read_csv("found.csv", keep_default_na=False)["subject"].value_counts().to_dict() == {"1": 20, "NA": 20}
    cli("predict", "runs/a", "--subj", "sub-NA", "--out", "p.npz")
    assert set(np.load("p.npz")["subject"]) == {"NA"}
    assert mm.load("runs/a").live("NA")(np.zeros(20)).subject.tolist() == ["NA"]
    assert set(mm.load("runs/a").choices.index) == {1, "NA"}
