"""From simulated fMRIPrep output, and from real scans, to a study."""

import json
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.glm.first_level import FirstLevelModel, compute_regressor
from PIL import Image

import mindeye_mem as mm

MOTION = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
AFFINE = np.diag([2.0, 2, 2, 1])
FUNC = Path("bids/derivatives/fmriprep/sub-A1/func")


def write_scans(runs=2, apart=10.0, side=5):
    """Raw events, and fMRIPrep's files in two spaces. It returns the true betas, in percent."""
    rng, times, onsets = np.random.default_rng(0), 0.7 + 1.5 * np.arange(140), np.arange(6, 190, apart)
    for folder in (FUNC, "bids/sub-A1/func", "bids/stimuli"):
        Path(folder).mkdir(parents=True)
    for number in range(8):
        Image.fromarray(rng.integers(256, size=(8, 8), dtype=np.uint8)).save(f"bids/stimuli/{number}.png")
    responses = np.hstack([compute_regressor(([onset], [2], [1]), "glover", times)[0] for onset in onsets])
    true = rng.normal(size=(runs, len(onsets), side**3))
    for run in range(1, runs + 1):
        stem, motion = f"sub-A1_task-view_run-{run}", rng.normal(size=(140, 6))
        events = {"onset": onsets, "duration": 2, "picture": [f"{n % 8}.png" for n in rng.permutation(len(onsets))]}
        pd.DataFrame(events).to_csv(f"bids/sub-A1/func/{stem}_events.tsv", sep="\t", index=False)
        confounds = pd.DataFrame(motion, columns=MOTION).assign(framewise_displacement=[None, *rng.random(139)])
        confounds.to_csv(FUNC / f"{stem}_desc-confounds_timeseries.tsv", sep="\t", index=False, na_rep="n/a")
        rest = motion @ rng.normal(size=(6, side**3)) + times[:, None] / 100 + rng.normal(0, 0.05, (140, side**3))
        signal = 8 * (100 + responses @ true[run - 1] + rest)
        for space in ("T1w", "MNI152NLin2009cAsym"):
            name = f"{FUNC}/{stem}_space-{space}_desc"
            image = nib.Nifti1Image(signal.T.reshape(side, side, side, -1).astype(np.float32), AFFINE)
            image.to_filename(f"{name}-preproc_bold.nii.gz")
            nib.Nifti1Image(np.ones((side,) * 3, np.uint8), AFFINE).to_filename(f"{name}-brain_mask.nii.gz")
            Path(f"{name}-preproc_bold.json").write_text(json.dumps({"RepetitionTime": 1.5, "StartTime": 0.7}))
    return true.reshape(-1, side**3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("smoothing", [0, 4])
def test_the_glm_is_nilearns_and_finds_the_true_betas(smoothing):
    true = write_scans()
    trials = mm.betas("bids", "study", space="T1w", smoothing_fwhm=smoothing)
    assert trials.recording.found["method"].startswith("a GLM")
    assert (trials.subjects, len(trials.stimuli)) == (["A1"], 8)
    stem = "sub-A1_task-view_run-1"
    events = pd.read_csv(f"bids/sub-A1/func/{stem}_events.tsv", sep="\t")
    events["trial_type"] = [f"t{number}" for number in range(len(events))]
    options = {"noise_model": "ols", "high_pass": 0.008, "smoothing_fwhm": smoothing or None}
    model = FirstLevelModel(1.5, slice_time_ref=0.7 / 1.5, mask_img="study/sub-A1/mask.nii.gz", **options)
    confounds = pd.read_csv(FUNC / f"{stem}_desc-confounds_timeseries.tsv", sep="\t")[MOTION]
    model.fit(FUNC / f"{stem}_space-T1w_desc-preproc_bold.nii.gz", events.drop(columns="picture"), confounds)
    theirs = [
        model.compute_contrast(name, output_type="effect_size").get_fdata().ravel() for name in events["trial_type"]
    ]
    assert np.abs(trials.betas[: len(events)] - theirs).max() < 1e-4
    assert smoothing or np.corrcoef(trials.betas.ravel(), true.ravel())[0, 1] > 0.99


def test_a_rapid_design_gets_a_window_and_compare_says_so(cli):
    write_scans(runs=3, apart=3)
    assert "by a window" in cli("betas", "bids", "--space", "T1w", "--test_rows", "run=3", "--out", "study")
    flags = "--preset tiny --num_epochs 1 --seeds 1 --memories filter --arms encoding"
    assert "betas themselves mix neighbouring trials" in cli("compare", "--data_path", "study", *flags.split())


def test_memory_does_not_grow_with_the_runs(tmp_path, monkeypatch):
    peaks = []
    for runs in (1, 1, 6):
        (folder := tmp_path / str(len(peaks))).mkdir()
        monkeypatch.chdir(folder)
        result = write_scans(runs, side=16).nbytes / 2
        tracemalloc.start()
        mm.betas("bids", "study", space="T1w")
        peaks.append(tracemalloc.get_traced_memory()[1] - result)
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def edit_tables(paths, change):
    for path in paths:
        change(pd.read_csv(path, sep="\t")).to_csv(path, sep="\t", index=False, na_rep="n/a")


def edit_events(change, runs="2"):
    edit_tables(Path("bids/sub-A1/func").glob(f"*_run-{runs}_events.tsv"), change)


def edit_confounds(change):
    edit_tables(FUNC.glob("*confounds*.tsv"), change)


def edit_scans(pattern, change):
    for path in FUNC.glob(f"{pattern}T1w*bold.nii.gz"):
        nib.Nifti1Image(change(nib.load(path).get_fdata()), AFFINE).to_filename(path)


def rename_files(old, new):
    for path in list(Path("bids").rglob(f"*{old}*")):
        path.rename(path.with_name(path.name.replace(old, new)))


MISTAKES = {
    "no RepetitionTime": lambda: [path.unlink() for path in FUNC.glob("*.json")],
    "is 1500": lambda: [path.write_text('{"RepetitionTime": 1500}') for path in FUNC.glob("*.json")],
    "past the scan's end": lambda: edit_events(lambda events: events.assign(onset=events["onset"] * 1000)),
    "not milliseconds": lambda: edit_events(lambda events: events.assign(duration=2000)),
    "hold 2 runs": lambda: edit_events(lambda events: events.assign(run=events.index // 10)),
    "no table of confounds": lambda: next(FUNC.glob("*.tsv")).unlink(),
    "each with an onset": lambda: edit_events(lambda events: events.drop(columns="onset")),
    "mask's grid": lambda: nib.Nifti1Image(np.ones((4, 4, 4)), AFFINE).to_filename("bids/mask.nii.gz"),
    "mask's affine": lambda: nib.Nifti1Image(np.ones((5, 5, 5)), np.eye(4)).to_filename("bids/mask.nii.gz"),
    "Found no mask": lambda: [path.unlink() for path in FUNC.glob("*mask*")],
    "has no *_events.tsv": lambda: next(Path("bids/sub-A1/func").iterdir()).unlink(),
    "same onset": lambda: edit_events(lambda events: events.assign(onset=events["onset"].replace(16, 6))),
    "is infinite": lambda: edit_confounds(lambda table: table.assign(rot_x=np.inf)),
    "no column like": lambda: edit_confounds(lambda table: table.drop(columns=MOTION[:3])),
    "--onsets_in volumes": lambda: edit_events(lambda events: events.assign(onset=events["onset"] / 1.5), runs="*"),
    "Cannot read": lambda: [path.write_bytes(path.read_bytes()[:9000]) for path in FUNC.glob("*2_*bold.nii.gz")],
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_mistakes_are_named_and_nothing_is_left(cause, cli):
    write_scans()
    MISTAKES[cause]()
    assert cause in cli("betas", "bids", "--space", "T1w", "--out", "study", status=2)
    assert [path.name for path in Path().iterdir()] == ["bids"]


def test_choices_of_scans_rows_and_confounds(cli):
    write_scans()
    assert "MNI152NLin2009cAsym, T1w" in cli("betas", "bids", "--out", "study", status=2)
    whole = mm.betas("bids", "whole", space="T1w")
    some = mm.betas("bids/derivatives/fmriprep", "some", space="T1w", rows="picture!=0.png")
    assert np.array_equal(some.betas, whole[whole.table["stim_file"] != "0.png"].betas)
    more = mm.betas("bids", "more", space="T1w", confounds=["trans_*", "rot_*", "framewise_displacement"])
    assert 0 < np.abs(more.betas - whole.betas).max() < 0.2


def test_trials_and_runs_without_betas_are_counted(cli):
    write_scans()
    edit_events(lambda events: events.assign(picture="n/a"))
    said = cli("betas", "bids", "--space", "T1w", "--out", "study")
    assert "Of 38 trials, the 19 that name no picture get no beta" in said
    assert "Leaving out 1 runs, whose events have no trial: sub-A1_task-view_run-2" in said


def test_untidy_folders(cli):
    write_scans(runs=3)
    whole = mm.betas("bids", "whole", space="T1w")
    edit_events(lambda events: events[::-1])
    (FUNC.parents[1] / "sub-A").mkdir()
    for scan in FUNC.glob("*run-3*T1w*bold.nii.gz"):
        scan.rename("bids/sub-A1/func/sub-A1_task-view_run-3_bold.nii.gz")
    assert "has nothing for" in cli("betas", "bids", "--subj", "A1", "--space", "T1w", "--out", "study")
    assert np.array_equal(mm.read("study").betas, whole[whole.table["run"] < 3].betas)


def add_redundant_confounds(rng):
    def with_repeats(table):
        cosine = np.cos(np.pi * (np.arange(len(table)) + 0.5) / len(table))  # the first of the drift's
        mixed = table[MOTION] @ rng.normal(size=6)
        return table.assign(extra_cosine=cosine, extra_constant=5.0, extra_copy=table["rot_x"], extra_sum=mixed)

    edit_confounds(with_repeats)
    return {"confounds": ["trans_*", "rot_*", "extra_*"]}


def log_untidily(rng):
    def untidy(events):
        events = pd.concat([events, events.iloc[[3]]], ignore_index=True)  # a row twice
        events["duration"] = events["duration"].where(events.index != 7)
        return events.sample(frac=1, random_state=rng)

    edit_events(untidy)
    return {}


def count_onsets_in_volumes(rng):
    edit_events(lambda events: events.assign(onset=events["onset"] / 1.5, duration=events["duration"] / 1.5), "*")
    return {"onsets_in": "volumes"}


def turn_the_mask(rng):
    orientation = np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)])
    nib.load("bids/mask.nii.gz").as_reoriented(orientation).to_filename("bids/mask.nii.gz")
    return {}


def tell_runs_apart_otherwise(rng):
    """The second run comes first in the alphabet, so only scans.tsv has their order."""
    first, second = [("view_dir-PA", "view_dir-AP"), ("view_acq-slow", "view_acq-fast"), ("train", "test")][
        rng.integers(3)
    ]
    rename_files("view_run-1", f"{first}_run-1")
    rename_files("view_run-2", f"{second}_run-1")
    names = [f"func/sub-A1_task-{name}_run-1_bold.nii.gz" for name in (second, first)]
    scans = pd.DataFrame({"filename": names, "acq_time": ["2020-01-01T10:10:00", "2020-01-01T10:00:00"]})
    scans.to_csv("bids/sub-A1/sub-A1_scans.tsv", sep="\t", index=False)
    return {"task": "*"}


def add_a_resolution(rng):
    rename_files("space-T1w", "space-T1w_res-2")
    return {}


def move_the_derivatives(rng):
    shutil.move("bids/derivatives/fmriprep", "moved")
    Path("bids/derivatives").rmdir()
    home = Path("bids", rng.choice(["derivatives", "derivatives/fmriprep-23.2", "derivatives/prep/fmriprep"]))
    home.parent.mkdir(parents=True, exist_ok=True)
    shutil.move("moved", home)
    return {}


ORDINARY_CHANGES = [
    add_redundant_confounds,
    log_untidily,
    count_onsets_in_volumes,
    turn_the_mask,
    tell_runs_apart_otherwise,
    add_a_resolution,
    move_the_derivatives,
]


@pytest.mark.parametrize("seed", range(10))
def test_any_ordinary_way_of_writing_the_scans_gives_the_same_trials(seed):
    rng = np.random.default_rng(seed)
    true = write_scans()
    mask = rng.random((5, 5, 5)) < 0.5
    nib.Nifti1Image(np.uint8(mask), AFFINE).to_filename("bids/mask.nii.gz")
    plain = mm.betas("bids", "plain", space="T1w")
    assert np.corrcoef(plain.betas.ravel(), true[:, mask.ravel()].ravel())[0, 1] > 0.99
    options = {}
    for change in ORDINARY_CHANGES:
        if seed == 0 or rng.random() < 0.5:
            options |= change(rng)
    changed = mm.betas("bids", "changed", space="T1w", **options)
    assert np.allclose(changed.betas, plain.betas, atol=1e-3)
    assert changed.table[["run", "stim_file"]].equals(plain.table[["run", "stim_file"]])


def test_bright_first_volumes_are_censored():
    true = write_scans()
    edit_scans("*", lambda volumes: volumes * np.where(np.arange(140) < 2, 1.5, 1))
    marks = {f"non_steady_state_outlier0{volume}": np.eye(140)[volume] for volume in range(2)}
    edit_confounds(lambda table: table.assign(**marks))
    assert np.corrcoef(mm.betas("bids", "study", space="T1w").betas.ravel(), true.ravel())[0, 1] > 0.99


def test_a_censored_trial_is_left_out_and_the_others_are_right():
    true = write_scans(runs=1)
    spikes = {f"motion_outlier{volume}": np.eye(140)[volume] for volume in range(39, 44)}  # the sixth trial's peak
    edit_confounds(lambda table: table.assign(**spikes))
    trials = mm.betas("bids", "study", space="T1w", confounds=["trans_*", "rot_*", "motion_outlier*"])
    assert np.corrcoef(trials.betas.ravel(), np.delete(true, 5, 0).ravel())[0, 1] > 0.99


def test_a_run_that_stopped_early_keeps_what_was_scanned():
    true = write_scans()
    edit_scans("*run-2*", lambda volumes: volumes[..., :70])
    edit_tables(FUNC.glob("*run-2*confounds*.tsv"), lambda table: table[:70])
    trials = mm.betas("bids", "study", space="T1w")
    assert trials.table["run"].value_counts().tolist() == [19, 10]
    assert np.corrcoef(trials.betas.ravel(), true[:29].ravel())[0, 1] > 0.99


def test_confounds_that_use_up_the_volumes_are_refused():
    write_scans(runs=1)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(140, 150))).add_prefix("a_comp_cor_")
    edit_confounds(noise.join)
    with pytest.raises(mm.InputError, match="Name fewer --confounds"):
        mm.betas("bids", "study", space="T1w", confounds=["a_comp_cor_*"])


def test_unaligned_native_runs_are_refused():
    write_scans()
    rename_files("_space-T1w", "")
    with pytest.raises(mm.InputError, match="does not align"):
        mm.betas("bids", "study", space="native")


@pytest.mark.parametrize(("name", "kind"), [("bold.img", nib.Nifti1Pair), ("bold.mgz", nib.MGHImage)])
def test_a_lone_scan_with_its_sidecar_and_fsls_events(name, kind):
    write_scans(runs=1)
    expected = mm.betas("bids", "expected", space="T1w", confounds=[])
    image = kind(nib.load(next(FUNC.glob("*T1w*bold.nii.gz"))).get_fdata(dtype=np.float32), AFFINE)
    image.header.set_zooms((2, 2, 2, 1500 if kind is nib.MGHImage else 1.5))
    image.to_filename(name)
    shutil.copy(next(FUNC.glob("*.json")), "bold.json")
    for picture, rows in expected.table.groupby("stim_file"):
        np.savetxt(f"picture{picture[0]}.txt", rows[["onset", "duration"]].assign(weight=1))
    trials = mm.betas(name, "study", events="picture*.txt", mask="expected/sub-A1/mask.nii.gz")
    assert np.allclose(trials.betas, expected.betas, atol=1e-4)
    assert (trials.table["trial_type"].str[-1] == expected.table["stim_file"].str[0]).all()


def test_a_killed_job_leaves_no_hidden_copy_after_the_rerun(cli):
    dying = "import os\nfrom mindeye_mem.datasets.write import new_folder\nwith new_folder('study'): os._exit(9)"
    subprocess.run([sys.executable, "-c", dying])
    assert list(Path().glob(".*"))
    write_scans(runs=1)
    cli("betas", "bids", "--space", "T1w", "--out", "study")
    assert sorted(path.name for path in Path().iterdir()) == ["bids", "study"]


def test_haxby_becomes_a_row_for_each_block(real_data):
    trials = mm.betas(real_data / "haxby", "study")
    assert trials.betas.shape == (96, 530)
    assert (pd.crosstab(trials.table["run"], trials.table["label"]).to_numpy() == np.ones((12, 8))).all()


def test_bars_are_found_from_the_raw_scans(real_data, cli):
    found = []
    for name, rows in enumerate(["run=1 onset<215", "run=1 onset>215", "run=2 onset<199", "run=2 onset>199"]):
        cli("betas", real_data / "bars_bids", "--out", name, "--test_rows", *rows.split())
        cli("train", "--data_path", name, "--design", "encoding", "--preset", "tiny", "--model_name", name)
        found += pd.read_csv(f"runs/{name}/trials.csv")["rank"].eq(1).tolist()
    assert len(found) == 382
    assert np.mean(found) >= 0.2
