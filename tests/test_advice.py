"""A refusal's advice leads to the right result: each test is refused, does as it is told, and checks what comes out."""

import json
import shlex
import shutil
from functools import partial
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from nilearn.glm.first_level import compute_regressor
from PIL import Image
from safetensors.numpy import load_file
from scipy.io import savemat
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid

import mindeye_mem as mm

rng = np.random.default_rng(0)
PICTURES = rng.integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
SHOWN = np.concatenate([rng.permutation(24) % 6 for _ in range(4)])
PATTERNS, NOISE = 2 * rng.normal(size=(6, 24)), rng.normal(size=(96, 24))
BETAS = np.float32(PATTERNS[SHOWN] + NOISE)
RUN = np.arange(96) // 24 + 1
EVENTS = pd.DataFrame({"run": RUN, "stim_file": [f"p{n}.png" for n in SHOWN], "kind": np.array(list("uvwxyz"))[SHOWN]})
MASK = np.arange(48).reshape(4, 4, 3) % 2 == 0
BY_PICTURE = np.argsort(SHOWN, kind="stable")


def follow(call, cause, quoted="", **own):
    """Check that the partial `call` is refused for `cause`, and make it again as the message advises.

    `quoted` is a flag with its value, as the message has it. `own` are flags that it names, whose values it leaves to
    the user; None drops one.
    """
    with pytest.raises(mm.InputError, match=cause) as refusal:
        call()
    for words in [quoted, *(f"--{flag}" for flag in own)]:
        assert words in str(refusal.value)
    if quoted:
        flag, value = shlex.split(quoted)
        own[flag.removeprefix("--")] = value
    return call.func(*call.args, **{key: value for key, value in (call.keywords | own).items() if value is not None})


def put(path, content):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pd.DataFrame):
        content.to_csv(path, sep="," if path.suffix == ".csv" else "\t", index=False, na_rep="n/a")
    elif isinstance(content, str):
        path.write_text(content)
    elif isinstance(content, dict):
        savemat(path, content)
    elif ".nii" in path.name:
        nib.Nifti1Image(np.float32(content), np.eye(4)).to_filename(path)
    elif path.suffix == ".png":
        Image.fromarray(content).save(path)
    else:
        np.save(path, content)


def change(files):
    """Write these files, after removing those whose content is None."""
    for path in (Path(path) for path, content in files.items() if content is None):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path, content in files.items():
        if content is not None:
            put(path, content)


def volumes(rows):
    whole = np.zeros((*MASK.shape, len(rows)))
    whole[MASK] = rows.T
    return whole


def pictures_in(folder):
    return {f"{folder}/p{number}.png": picture for number, picture in enumerate(PICTURES)}


@pytest.fixture
def plain(empty_folder):
    """The study, in the current folder."""
    change({"betas.npy": BETAS, "events.tsv": EVENTS} | pictures_in("stimuli"))


def in_memory(betas=BETAS, shown=SHOWN, run=RUN, **columns):
    events = pd.DataFrame({"run": run, "stim_index": shown, "kind": shown} | columns)
    return mm.read(betas=betas, events=events, stimuli=PICTURES)


def assert_planted(trials, rows=slice(None)):
    assert np.array_equal(trials.betas, BETAS[rows])
    pixels = trials.stimuli.load(trials.images, 8).numpy().transpose(0, 2, 3, 1)
    assert np.allclose(255 * pixels, PICTURES[SHOWN[rows]], atol=1)


# Reading a study

NO_BETAS, NO_EVENTS, NO_PICTURES = {"betas.npy": None}, {"events.tsv": None}, {"stimuli": None}
IN_AN_ARRAY = NO_PICTURES | {"stimuli.npy": PICTURES}
IN_VOLUMES = NO_BETAS | {"betas.nii": volumes(BETAS)}
HALVES = slice(48), slice(48, 96)
CELLS = np.array([BETAS[:40], BETAS[40:]], object)
PRESS = pd.DataFrame({"run": [4], "stim_file": "press.png", "kind": "press"})


def events_with(**columns):
    return {"events.tsv": pd.DataFrame({"run": RUN} | columns)}


def case(cause, files, quoted="", given=None, **own):
    return pytest.param(files, given or {}, cause, quoted, own, id=f"{cause}: {quoted or ', '.join(own)}")


STUDIES = [
    case("Found no betas", NO_BETAS | {"responses.npy": BETAS}, betas="responses.npy"),
    case("Choose one", {"betas.mat": {"betas": -BETAS}}, betas="betas.npy"),
    case("Choose one", {"events.csv": EVENTS[::-1]}, events="events.tsv"),
    case("Name one", {"stimuli_old/p0.png": PICTURES[1]}, given={"stimuli": "stimuli*"}, stimuli="stimuli"),
    case("among them", NO_BETAS | {"betas.mat": {"first": -BETAS, "second": BETAS}}, betas_key="second"),
    case(
        "among them",
        NO_PICTURES | events_with(stim_index=SHOWN) | {"stimuli.mat": {"old": PICTURES[::-1], "new": PICTURES}},
        stimuli_key="new",
    ),
    case(
        "in 2 cells",
        NO_BETAS | {"betas.mat": {"betas": CELLS}, "events.tsv": EVENTS.assign(run=np.arange(96) // 32)},
        betas_key="betas{1},betas{2}",
    ),
    case("mask is needed", IN_VOLUMES | {"roi.nii": MASK}, mask="roi.nii"),
    case(
        "matches 2 files", IN_VOLUMES | {"roi1.nii": MASK, "roi2.nii": ~MASK}, given={"mask": "roi*"}, mask="roi1.nii"
    ),
    case(
        "BOLD time series",
        NO_EVENTS | {"bold.nii": volumes(BETAS), "mask.nii": MASK, "log.tsv": EVENTS},
        given={"betas": "bold.nii"},
        events="log.tsv",
    ),
    case("which is which", NO_EVENTS | {"log.tsv": EVENTS}, given={"stimuli": "stimuli"}, events="log.tsv"),
    case("Leave it out", {}, given={"sessions": "1"}, sessions=None),
    case(
        "has no header",
        {"events.tsv": pd.DataFrame({"shown": EVENTS["stim_file"], "rt": 0.5})},
        columns="stim_file=shown",
    ),
    case("is not the run", {"events.tsv": EVENTS.drop(columns="run").assign(chunk=SHOWN)}, "--columns run="),
    case("is not the session", {"events.tsv": EVENTS.assign(sess=np.arange(96) % 2)}, "--columns session="),
    case(
        "means something else",
        {"events.tsv": EVENTS.assign(subject=np.where(RUN < 3, "dog", "cat"))},
        "--columns subject=",
    ),
    case(
        "files are subject 1's",
        {"events.tsv": EVENTS.assign(subject="animals"), "sub-01_betas.npy": BETAS},
        "--columns subject=",
        given={"betas": "sub-01_betas.npy"},
    ),
    case(
        "events are of the subjects",
        {"events.tsv": pd.concat([EVENTS.assign(subject=2, stim_file="p0.png"), EVENTS.assign(subject=3)])},
        subj=3,
    ),
    case("has no folder", NO_BETAS | {"sub-02/betas.npy": -BETAS, "sub-03/betas.npy": BETAS}, subj=3),
    case("each subject once", {}, given={"subj": [1, 1]}, subj=1),
    case("simulates its own data", {}, given={"demo": True}, demo=None),
    case(
        "no trials, leave them out",
        {"events.tsv": pd.concat([EVENTS, PRESS]), "betas.npy": BETAS[[*range(96), 0]]},
        rows="kind!=press",
    ),
    case(
        "Expected a row for each",
        {"events.tsv": pd.concat([EVENTS, PRESS, PRESS.assign(run=5, stim_file="end.png", kind="end")])},
        rows="kind!=press,end",
    ),
    case("6 pictures for 96 trials", IN_AN_ARRAY | events_with(place=SHOWN), columns="stim_index=place"),
    case("reach picture 6", IN_AN_ARRAY | events_with(stim_index=SHOWN + 1), "--columns stim_number=stim_index"),
    case(
        "never 0",
        NO_PICTURES | {"stimuli.npy": np.vstack([PICTURES, 255 - PICTURES])} | events_with(stim_index=SHOWN + 1),
        "--columns stim_number=stim_index",
    ),
    case(
        "never 0",
        NO_PICTURES | {"stimuli.npy": np.vstack([255 - PICTURES[:1], PICTURES])} | events_with(stim_index=SHOWN + 1),
        "--columns stim_index=stim_index",
    ),
    case(
        "shown once",
        NO_PICTURES
        | {"stimuli.npy": PICTURES[SHOWN[BY_PICTURE]]}
        | events_with(stim_file=[f"p{n}.png" for n in BY_PICTURE.argsort()], place=BY_PICTURE.argsort()),
        columns="stim_index=place",
    ),
    case(
        "of the tasks",
        NO_EVENTS | {f"sub-01/func/sub-01_task-{task}_events.tsv": EVENTS[half] for task, half in zip("ab", HALVES)},
        "--bids_task a,b",
    ),
    case(
        "no column of the events tells",
        NO_BETAS | {f"betas/{n:02}_{('fast', 'slow')[n % 2]}.npy": BETAS[n] for n in range(96)},
        "--betas_order none",
    ),
    case(
        "named by the events' 'kind'",
        NO_BETAS | {f"betas/{n:02}_{'uvwxyz'[n % 5]}.npy": BETAS[n] for n in range(96)},
        "--betas_order none",
    ),
    case(
        "named by the events' 'kind'",
        NO_BETAS
        | {f"betas/{kind}.npy": BETAS[rows.index] for kind, rows in EVENTS.groupby("kind")}
        | {"events.tsv": pd.concat([EVENTS.assign(seen=1), EVENTS[-1:].assign(seen=0)])},
        rows="seen=1",
    ),
]


@pytest.mark.parametrize(("files", "given", "cause", "quoted", "own"), STUDIES)
def test_each_beta_comes_to_its_picture(plain, files, given, cause, quoted, own):
    change(files)
    assert_planted(follow(partial(mm.read, ".", **given), cause, quoted, **own).labelled)


@pytest.mark.parametrize(
    ("cause", "columns"),
    [
        ("comes back after another", {"run": RUN, "onset": np.arange(96) % 24 * 4}),
        ("onset is earlier", {"onset": np.arange(96) * 4}),
        ("falls within a run", {"trial": np.arange(96)}),
    ],
)
def test_rows_sorted_by_condition_return_to_their_time(plain, cause, columns):
    change({"betas.npy": BETAS[BY_PICTURE], "events.tsv": EVENTS[["stim_file"]].assign(**columns).iloc[BY_PICTURE]})
    assert_planted(follow(partial(mm.read, "."), cause, "--betas_order condition"))


def test_betas_with_their_own_columns_need_no_events(plain):
    put("ds.mat", {"ds": {"samples": BETAS, "sa": {"chunks": RUN[:, None], "targets": SHOWN[:, None]}}})
    put("elsewhere/log.tsv", pd.DataFrame({"run": RUN, "targets": SHOWN[::-1]}))
    change(NO_EVENTS | NO_BETAS | NO_PICTURES)
    trials = follow(partial(mm.read, "ds.mat", events="elsewhere/log.tsv"), "disagrees", events=None)
    assert np.array_equal(trials.betas, BETAS)
    assert np.array_equal(trials.table[["run", "targets"]].T, [RUN, SHOWN])


def test_a_region_of_bdpy():
    with h5py.File("brain.h5", "w") as file:
        file["dataset"] = np.column_stack([-BETAS, BETAS, RUN])
        file["metadata/key"] = [b"V1", b"V2", b"Run"]
        file["metadata/value"] = np.where(np.arange(49) // 24 == np.arange(3)[:, None], 1, np.nan)
    assert np.array_equal(follow(partial(mm.read, "brain.h5"), "V1, V2", betas_key="V2").betas, BETAS)


def test_a_matlab_matrix_in_numpys_order_maps_back():
    change({"betas.mat": {"betas": BETAS}, "mask.nii": MASK})
    trials = follow(partial(mm.read, "."), "does not say in which order", "--voxel_order numpy")
    assert np.array_equal(np.nan_to_num(mm.as_map(trials.betas[0], trials).get_fdata()), volumes(BETAS)[..., 0])


def test_a_split_in_other_words(plain):
    put("events.tsv", EVENTS.assign(split=np.where(RUN == 2, "probe", "study")))
    trials = follow(partial(mm.read, "."), "for other values", test_rows="split=probe")
    assert_planted(mm.split(trials).test, RUN == 2)


# From scans to betas

ONSETS, TIMES = np.arange(6.0, 120, 12), 1.5 * np.arange(100)
TRUE = rng.normal(size=(2, 10, 24))
TRIALS = pd.DataFrame({"onset": ONSETS, "duration": 2.0, "trial_type": ["face", "house"] * 5})
RESPONSES = np.hstack([compute_regressor(([onset], [2], [1]), "glover", TIMES)[0] for onset in ONSETS])
SCANS = [volumes(100 + RESPONSES @ true + rng.normal(0, 0.02, (100, 24))) for true in TRUE]
CONFOUNDS = pd.DataFrame(rng.normal(size=(100, 6)), columns=[f"{a}_{b}" for a in ("trans", "rot") for b in "xyz"])
RAW, PREPARED = "sub-01/func/sub-01_task-a_run-{}_", "derivatives/fmriprep/sub-01/func/sub-01_task-a_run-{}_"
LOG, TABLE = RAW + "events.tsv", PREPARED + "desc-confounds_timeseries.tsv"
BOLD, SIDECAR = PREPARED + "space-T1w_desc-preproc_bold.nii", PREPARED + "space-T1w_desc-preproc_bold.json"


def each_run(name, content):
    return {name.format(run + 1): content[run] if isinstance(content, list) else content for run in range(2)}


def scans_at(name, scans=SCANS):
    return each_run(f"{name}.nii", scans) | each_run(f"{name}.json", '{"RepetitionTime": 1.5}')


def with_rows(**columns):
    return each_run(LOG, pd.concat([TRIALS, pd.DataFrame(columns).assign(trial_type="press")]))


COMPONENTS = each_run(TABLE, pd.DataFrame({f"a_comp_cor_{n:02}": rng.normal(size=100) for n in range(99)}))
OLDER = scans_at(PREPARED.replace("fmriprep", "fmriprep-old") + "space-T1w_desc-preproc_bold", SCANS[::-1])
NATIVE = scans_at(PREPARED + "desc-preproc_bold", SCANS[::-1])
ECHOES = scans_at(RAW + "echo-1_bold", SCANS[::-1]) | scans_at(RAW + "echo-2_bold", SCANS[::-1])
FOLDERS = [
    case("Choose one", OLDER, derivatives="derivatives/fmriprep"),
    case("For raw scans", each_run(BOLD, None) | scans_at(RAW + "bold"), "--derivatives none"),
    case("each echo", {"derivatives": None} | ECHOES | scans_at(f"combined/{RAW}bold"), derivatives="combined"),
    case("does not align", NATIVE, given={"space": "native"}, space="T1w"),
    case("no table of confounds", {TABLE.format(2): None}, confounds=[]),
    case("Name their folder", each_run(LOG, None) | each_run(f"logs/{LOG}", TRIALS), events="logs"),
]
UNEVEN = pd.concat([TRIALS.assign(duration=[2, 2.5] * 5), pd.DataFrame({"onset": [135], "trial_type": "press"})])
LONE = {"events": LOG.format(1), "mask": "mask.nii"}
LONE_SCANS = [
    case("is given, but", each_run(TABLE, None), given={"confounds": ["rot_x"]}, confounds=None),
    case("no column like", each_run(TABLE, CONFOUNDS.add_prefix("head_")), confounds=["head_rot_x"]),
    case("use up", COMPONENTS, given={"confounds": ["a_comp_cor_*"]}, confounds=["a_comp_cor_0[0-5]"]),
    case("use up", COMPONENTS, given={"confounds": ["a_comp_cor_[0-5]*"], "high_pass": 0.1}, high_pass=0.008),
    case("Found no mask", {"mask.nii": None, "roi.nii": MASK}, given={"mask": None}, mask="roi.nii"),
    case("no RepetitionTime", each_run(SIDECAR, '{"RepetitionTime": null}'), tr=1.5),
    case("is 1500", each_run(SIDECAR, '{"RepetitionTime": 1500}'), tr=1.5),
    case("cannot apply", {}, given={"method": "glm", "window": 4}, window=None),
    case("same onset", with_rows(onset=[6], duration=0), rows="trial_type!=press"),
    case("has no onset", with_rows(duration=[2]), "--rows 'onset!=n/a'"),
    case("has no duration", each_run(LOG, UNEVEN), "--rows 'duration>0'"),
    case("AFNI's timing files", {"face.1D": "6 30 54 78 102"}, given={"events": "face.1D"}, events=LONE["events"]),
    case("must be FSL's", {"a.txt": "6 2 1"}, given={"events": ["a.txt", LONE["events"]]}, events=LONE["events"]),
    case("0 files for the events", {}, given={"events": None}, events=LONE["events"]),
]


@pytest.fixture
def bids(empty_folder):
    change(
        each_run(LOG, TRIALS) | each_run(TABLE, CONFOUNDS) | scans_at(BOLD.removesuffix(".nii")) | {"mask.nii": MASK}
    )


def estimate_first_run(**given):
    return partial(mm.betas, BOLD.format(1), "study", **LONE | given)


def assert_estimated(trials, true=TRUE):
    assert np.corrcoef(trials.betas.ravel(), true.ravel())[0, 1] > 0.99
    assert trials.table["trial_type"].tolist() == ["face", "house"] * (len(trials) // 2)


@pytest.mark.parametrize(("files", "given", "cause", "quoted", "own"), FOLDERS)
def test_the_true_responses_are_estimated(bids, files, given, cause, quoted, own):
    change(files)
    assert_estimated(follow(partial(mm.betas, ".", "study", **given), cause, quoted, **own))


@pytest.mark.parametrize(("files", "given", "cause", "quoted", "own"), LONE_SCANS)
def test_a_lone_scans_responses_are_estimated(bids, files, given, cause, quoted, own):
    change(files)
    assert_estimated(follow(estimate_first_run(**given), cause, quoted, **own), TRUE[0])


@pytest.mark.parametrize(
    ("cause", "scanned", "logged", "kept"), [("If they are seconds", 100, 8, 8), ("run stopped early", 32, 10, 4)]
)
def test_onsets_that_are_seconds_after_all(bids, cause, scanned, logged, kept):
    change({BOLD.format(1): SCANS[0][..., :scanned], TABLE.format(1): None, LOG.format(1): TRIALS[:logged]})
    assert_estimated(follow(estimate_first_run(), cause, "--onsets_in seconds"), TRUE[0, :kept])


def test_a_header_and_a_sidecar_that_disagree(bids):
    image = nib.Nifti1Image(SCANS[0], np.eye(4))
    image.header.set_zooms((1, 1, 1, 1.5))
    image.header.set_xyzt_units("mm", "sec")
    image.to_filename(BOLD.format(1))
    put(SIDECAR.format(1), '{"RepetitionTime": 2}')
    assert_estimated(follow(estimate_first_run(), "1.5 s in its header", tr=1.5), TRUE[0])


# Targets and folds


def labels(trials, **given):
    return partial(mm.cross_validate, NearestCentroid(), trials, target="kind", lags=0, **given)


def assert_at_chance(scores):
    assert abs(scores["value"][0] - scores["chance"][0]) < 0.15


ANGLES = rng.uniform(0, 360, 96)
TUNED = np.column_stack([np.cos(np.radians(ANGLES)), np.sin(np.radians(ANGLES))]) @ PATTERNS[:2] + NOISE / 2


@pytest.mark.parametrize(
    ("cause", "values", "given", "own", "degrees"),
    [
        ("different labels", ANGLES, {}, {"period": 360}, 1),
        ("look like radians", np.radians(ANGLES), {"period": 360}, {"period": 2 * np.pi}, 180 / np.pi),
        ("angles reach", ANGLES, {"period": 2 * np.pi}, {"period": 360}, 1),
        ("different labels", 100 * np.cos(np.radians(ANGLES)), {}, {"continuous": True}, 1),
    ],
)
def test_values_are_decoded(cause, values, given, own, degrees):
    call = partial(mm.cross_validate, Ridge(), in_memory(TUNED, value=values), target="value", lags=0, **given)
    assert degrees * follow(call, cause, **own).score < 10


@pytest.mark.parametrize(
    ("cause", "given", "own"),
    [
        ("1 different sessions", {"by": "session"}, {"by": "run"}),
        ("Cannot make 9 folds", {"folds": 9}, {"folds": 4}),
        ("Expected run, session", {"by": "scan"}, {"by": "run"}),
        ("needs a picture for every trial", {"by": "picture"}, {"by": None}),
        ("training trials lack", {"by": "kind"}, {"by": "run"}),
        ("need plain numbers", {"continuous": True}, {"continuous": None}),
    ],
)
def test_labels_are_decoded(cause, given, own):
    result = follow(labels(mm.read(betas=BETAS, events=EVENTS[["run", "kind"]]), **given), cause, **own)
    assert (result.score, len(result.trials)) == (1, 96)


def test_trials_without_pictures_are_given_a_target():
    trials = mm.read(betas=BETAS, events=EVENTS[["run", "kind"]])
    model = mm.Encoding("tiny", memory="none")
    assert follow(partial(mm.cross_validate, model, trials, lags=0), "no pictures", target="kind").score > 0.95
    assert follow(partial(model.fit, trials[:72]), "no pictures", target="kind").evaluate(trials[72:])["value"][0] == 1


def test_a_period_is_given_its_target():
    call = partial(
        mm.cross_validate,
        mm.Encoding("tiny", memory="none"),
        in_memory(TUNED, angle=ANGLES),
        period=360,
        lags=0,
        folds=2,
    )
    assert follow(call, "Name its column", target="angle").score < 10


@pytest.mark.parametrize(
    ("cause", "given", "quoted", "own"),
    [("how many to keep", {}, "", {"voxels": 24}), ("needs repeats", {"voxels": 24}, "--select_by r2", {})],
)
def test_the_tuned_voxels_are_selected(cause, given, quoted, own):
    trials = in_memory(np.hstack([np.random.default_rng(1).normal(0, 9, (96, 200)), TUNED]), angle=ANGLES)
    given = given | {
        "select_by": "reliability" if quoted else "r2",
        "target": "angle",
        "period": 360,
        "lags": 0,
        "folds": 2,
    }
    assert follow(partial(mm.cross_validate, Ridge(), trials, **given), cause, quoted, **own).score < 10


def test_a_region_is_placed_by_the_mask():
    betas = np.hstack([BETAS[:, :12], NOISE[:, 12:]])
    atlas = volumes(np.repeat([[1, 2]], 12, axis=1))[..., 0]

    def scores(**mask):
        return labels(mm.read(betas=betas, events=EVENTS[["run", "kind"]], **mask), regions=atlas)().scores

    tuned, untuned = follow(partial(scores), "no mask to place it by", mask=MASK)["value"][-2:]
    assert untuned < 0.3 < 0.95 < tuned


def test_the_baselines_of_runs_decode_nothing():
    rng = np.random.default_rng(0)
    run = np.arange(240) // 4
    betas = rng.normal(size=(240, 24)) + 3 * rng.normal(size=(60, 24))[run]
    trials = in_memory(betas, rng.permutation(60)[run] % 6, run, odd=np.arange(240) % 2)
    assert_at_chance(follow(labels(trials, by="odd"), "single target", "--by run").scores)


@pytest.fixture
def blocks():
    """Blocks of one picture, with nothing in the betas but drift."""
    rng = np.random.default_rng(0)
    shown = np.concatenate([rng.permutation(48) for _ in range(2)]).repeat(5)
    events = pd.DataFrame({"run": np.arange(480) // 30 + 1, "stim_index": shown, "kind": shown % 6})
    events["place"] = events.index % 5
    betas = np.vstack([rng.normal(size=(30, 24)).cumsum(0) for _ in range(16)])
    return {"betas": betas, "events": events, "stimuli": rng.integers(256, size=(48, 8, 8, 3), dtype=np.uint8)}


def test_drift_decodes_nothing_in_folds(blocks):
    assert_at_chance(follow(labels(mm.read(**blocks), by="place"), "drift alone", by=None).scores)


@pytest.mark.parametrize(
    ("target", "quoted"), [("", "--test_rows run=4,8"), ("", "--columns split="), ("kind", "--test_rows run=4,8")]
)
def test_drift_decodes_nothing_in_a_split(blocks, target, quoted):
    blocks["events"]["split"] = np.where(blocks["events"]["place"] == 2, "test", "train")
    if target:
        del blocks["stimuli"], blocks["events"]["stim_index"]

    def scores(**options):
        train, _, test = mm.split(mm.read(**blocks, **options))
        return mm.Encoding("tiny", memory="none").fit(train, target=target).evaluate(test)

    row = follow(partial(scores), "drift alone", quoted).iloc[0]
    assert row["low"] <= row["chance"]


def test_runs_that_are_only_sorted_by_condition():
    rows = np.lexsort((SHOWN, RUN))

    def result(**options):
        return labels(mm.read(betas=BETAS[rows], events=EVENTS[["run", "kind"]].iloc[rows], **options))()

    assert follow(partial(result), "in the same order", "--betas_order condition").score == 1


# Fitted runs


@pytest.fixture(scope="module")
def fitted():
    return mm.Encoding("tiny").fit(in_memory()[:72])


def test_a_session_on_another_scale():
    trials = in_memory(BETAS * np.where(RUN == 4, 100, 1)[:, None], session=1 + (RUN == 4))

    def top1(**settings):
        return mm.Encoding("tiny", **settings).fit(trials[:72]).evaluate(trials[72:], [])["value"][0]

    assert follow(partial(top1), "another scale", standardise_runs=True) == 1


def test_a_run_of_one_picture():
    shown = np.where(RUN == 4, 3, SHOWN)
    trials = in_memory(PATTERNS[shown] + NOISE, shown)

    def best(standardise_runs):
        model = mm.Encoding("tiny", standardise_runs=standardise_runs).fit(trials[:72])
        return model.identify(trials[72:], trials[:72], top=1)["picture"]

    with pytest.raises(mm.InputError, match="mostly one picture.*--no-standardise_runs"):
        best(True)
    assert best(False).tolist() == ["3"] * 24


@pytest.mark.parametrize(("cause", "known"), [("no pictures to choose from", False), ("one picture to choose", True)])
def test_a_gallery_is_named(fitted, cause, known):
    change(pictures_in("gallery"))
    rows = np.flatnonzero((RUN == 4) & (SHOWN == 2))
    trials = (in_memory() if known else mm.read(betas=BETAS))[rows]
    best = follow(partial(fitted.identify, trials, top=1), cause, gallery="gallery")
    assert best["picture"].tolist() == ["p2.png"] * 4


def nearest(images):
    return np.square(images.transpose(0, 2, 3, 1)[:, None] - PICTURES / 255).sum((2, 3, 4)).argmin(1)


def test_pictures_are_made_without_events(fitted):
    call = partial(fitted.generate, mm.read(betas=BETAS[72:]), "blur", average_repeats=True)
    assert np.array_equal(nearest(follow(call, "each trial's picture", average_repeats=None)), SHOWN[72:])


def test_an_encoding_model_chooses_among_samples():
    train, _, test = mm.split(mm.simulate("null", trials=100, voxels=60, image_size=8, drift=0, noise=0.3, repeats=1))
    generate = partial(mm.Ridge("tiny").fit(train).generate, test)
    judge = mm.Encoding("tiny", memory="none").fit(train, out="judge").path
    chosen = follow(partial(generate, best_of=2), "needs an encoding model", encoding=judge)
    assert np.array_equal(follow(partial(generate, encoding=judge), "among several samples", best_of=2), chosen)
    errors = np.square(chosen[:, None] - test.stimuli.load(test.images, 8).numpy()).sum((2, 3, 4))
    assert np.mean(errors.argmin(1) == np.arange(len(test))) > 0.7


def test_a_label_that_was_not_learned_is_left_out():
    read = partial(mm.read, betas=BETAS, events=EVENTS[["run", "kind"]].assign(new=(RUN == 4) & (SHOWN == 5)))
    model = mm.Encoding("tiny").fit(read(rows="kind!=z")[:72], target="kind")

    def scores(**rows):
        return model.evaluate(read(**rows)[72:])

    assert follow(partial(scores), "has not learned", rows="kind!=z")[["value", "n"]].iloc[0].tolist() == [1, 20]
    assert (
        follow(partial(model.evaluate, read(rows="kind!=z")[72:], pool=3), "for pictures", pool=None)["value"][0] == 1
    )


TRAIN = shlex.split("train --data_path . --preset tiny --design encoding --memory none --test_rows run=4")


def identified(cli, run, *flags):
    cli("identify", run, *flags, "--top", 1, "--out", "found.csv")
    return pd.read_csv("found.csv")["picture"].tolist()


def test_a_run_is_given_data_and_a_split(cli, plain):
    mm.Encoding("tiny", memory="none").fit(mm.read(betas=BETAS, events=EVENTS, stimuli="stimuli")[:72], out="run")
    assert "Name some with --data_path" in cli("identify", "run", "--out", "found.csv", status=2)
    flags = ["--data_path", ".", "--split"]
    assert "such as --split all" in cli("identify", "run", *flags, "valid", "--out", "found.csv", status=2)
    assert identified(cli, "run", *flags, "all") == EVENTS["stim_file"].tolist()


def test_a_run_of_another_subject(cli, plain):
    change(NO_BETAS | {"sub-01/betas.npy": BETAS, "sub-02/betas.npy": -BETAS})
    mm.Encoding("tiny", memory="none").fit(mm.split(mm.read(".", test_rows="run=4")).train, out="run")
    assert "subject 1, not 2. Give --subj" in cli("identify", "run", "--subj", 2, "--out", "found.csv", status=2)
    assert identified(cli, "run", "--subj", 1) == EVENTS["stim_file"][72:].tolist()


def test_a_library_is_checked_against_pictures_that_have_moved(cli, plain):
    put("events.tsv", EVENTS.assign(split=np.where(SHOWN < 4, "train", "test")))
    mm.Encoding("tiny", memory="none").fit(mm.split(mm.read(".")).train, out="run")
    Path("stimuli").rename("moved")
    command = ["generate", "run", "--out", "out", "--pictures", "moved"]
    assert "name their folder with --stimuli" in cli(*command, status=2)
    cli(*command, "--stimuli", "moved")
    sources = {Path(source).name for source in pd.read_csv("out/sources.csv")["source"]}
    assert set() < sources <= {"p0.png", "p1.png", "p2.png", "p3.png"}


def test_a_run_and_its_results_go_elsewhere(cli, plain):
    put("runs/taken/notes.txt", "mine")
    Path("runs/busy").mkdir()
    with FileLock("runs/busy/.lock"):
        assert "or choose another --model_name" in cli(*TRAIN, "--model_name", "busy", status=2)
    assert "Choose another --model_name" in cli(*TRAIN, "--model_name", "taken", status=2)
    assert "Choose another --output_dir" in cli(*TRAIN, "--output_dir", "events.tsv", status=2)
    cli(*TRAIN, "--model_name", "run", "--output_dir", "runs")
    assert Path("runs/taken/notes.txt").read_text() == "mine"

    for command, wrong, right in [("identify", "a.npz", "a.csv"), ("predict", "a.csv", "a.npz")]:
        assert f"ends in {Path(right).suffix}" in cli(command, "runs/run", "--out", wrong, status=2)
        cli(command, "runs/run", "--out", right)
    assert pd.read_csv("a.csv").query("rank == 1")["picture"].tolist() == EVENTS["stim_file"][72:].tolist()
    assert np.array_equal(nearest(np.load("a.npz")["image"]), SHOWN[72:])

    shutil.copytree("runs/run", "other")
    score = ["eval", "runs/run", "--metrics", "pixcorr", "--out"]
    assert "Expected a folder" in cli(*score, "a.csv", status=2)
    assert "Choose another --out" in cli(*score, "other", status=2)
    cli(*score, "scores")
    assert pd.read_csv("scores/trials.csv")["rank"].tolist() == [1] * 24


def test_a_label_that_one_subject_never_saw():
    def read(subject, **rows):
        kind = EVENTS["kind"].where((RUN == 4) | (SHOWN < 5) | (subject == 1))
        return mm.read(betas=subject * BETAS, events=pd.DataFrame({"run": RUN, "kind": kind}), subj=subject, **rows)

    both = mm.combine([read(1), read(2)])
    model = mm.Encoding("tiny").fit(both[both.table["run"] < 4], target="kind")
    scores = follow(partial(lambda **rows: model.evaluate(read(2, **rows)[72:])), "2's model has not", rows="kind!=z")
    assert scores[["value", "n"]].iloc[0].tolist() == [1, 20]


# Networks


def held_out_by(run):
    return pd.read_csv(f"{run}/split.tsv", sep="\t").query("split == 'test'")["trial"].tolist()


def weights(decoder):
    return load_file(decoder.path / "model.safetensors")


def test_only_the_named_part_is_frozen():
    network = mm.Decoder("tiny", max_steps=1, views=0).fit(in_memory()[:72])

    def fit(freeze):
        return mm.Decoder("tiny", max_steps=1, views=0, init_from=network.path, freeze=freeze).fit(in_memory()[:72])

    with pytest.raises(mm.InputError, match="--freeze leaves nothing to train"):
        fit(["loaded"])
    before, after = (
        weights(network),
        weights(follow(partial(fit, freeze=["trunk"]), "parts are .*backbone", freeze=["backbone"])),
    )
    changed = {name.partition(".")[0] for name in after if not np.array_equal(before[name], after[name])}
    assert "memory" in changed
    assert "backbone" not in changed


def test_a_pretrained_runs_split_keeps_its_test_trials_unseen(plain):
    change(NO_BETAS | {"sub-01/betas.npy": BETAS[:, :20], "sub-02/betas.npy": BETAS})

    def fit(model, out, **options):
        return model.fit(mm.split(mm.read(".", **options)).train, out=out)

    pretrain = partial(fit, mm.Pretrainer("tiny", max_steps=1), "first", test_rows="run=4", subj=[1, 2])
    follow(pretrain, "takes one subject", subj=2)
    assert json.loads(Path("first/run.json").read_text())["voxels"] == 24
    again = partial(fit, mm.Pretrainer("tiny", max_steps=1, init_from="first"), "second", test_rows="run=1", subj=2)
    follow(again, "held out here", split_file="first/split.tsv")
    assert held_out_by("second") == list(range(72, 96))


def test_an_earlier_runs_split_keeps_its_test_trials_unseen(cli, plain):
    train = mm.split(mm.read(".", test_rows="run=4")).train
    mm.Pretrainer("tiny", max_steps=1).fit(train, out="pretrained")
    mm.Decoder("tiny", max_steps=1, views=0).fit(train, out="trained")
    command = shlex.split("train --data_path . --preset tiny --max_steps 1 --views 0 --test_rows run=1 --model_name a")
    siamese, warm = ["--memory", "siamese", "--pretrained", "pretrained"], ["--init_from", "trained"]
    assert "Use its split, with --split_file" in cli(*command, *warm, status=2)
    split_file = cli(*command, *siamese, status=2).partition("or train with --split_file")[2].strip(" .\n")
    cli(*command, *warm, *siamese, "--split_file", split_file)
    assert held_out_by("runs/a") == list(range(72, 96))


def test_nsd_keeps_its_own_test_set(cli):
    cli("simulate", "--out", "nsd", "--layout", "nsd", "--trials", 200, "--voxels", 10, "--image_size", 8)
    planted = mm.simulate(trials=200, voxels=10, image_size=8)

    def parts(**options):
        return mm.split(mm.read("nsd", **options))

    for cause, given, own in [
        ("its own test sets", {"test_fraction": 0.3}, {"test_fraction": None, "test_set": "new_test"}),
        ("subjects are 1 to 8", {"subj": 9}, {"subj": 1}),
        ("cannot serve subject 1", {"betas": "betas_all_subj02_fp32_renorm.hdf5"}, {"betas": "renorm"}),
    ]:
        test = follow(partial(parts, **given), cause, **own).test
        assert np.allclose(test.betas, planted[planted.table["split"] == "test"].betas)
