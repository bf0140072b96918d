"""One study, written in the many forms that labs use. Each gives the clean study's trials, or a refusal."""

import re
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import mindeye_mem as mm
from mindeye_mem.targets.kinds import _values

CONDITIONS = [
    ("face", "house", "tool"),
    ("CS+", "CS-", "CS"),
    ("CS+E", "CS-E", "CS+U"),
    ("hand_left", "hand_right", "foot"),
    ("left", "right", "both"),
    ("LH", "RH", "LF"),
    ("face", "face_inverted", "face inverted slowly"),
    ("cond1", "cond2", "cond10"),
    ("1back", "2back", "0back"),
    ("happy face", "sad-face", "Neutral_Face"),
    ("A", "a", "b"),
    ("run", "walk", "rest"),
    ("None", "Low", "High"),
    ("alpha", "beta", "gamma"),
    ("prime", "mask", "target"),
    (-10, 10, 0),
    (0.5, 0.05, 5),
    (45, 90, 135),
    (1, 2, 3),
]
RUNS, REPEATS, SHAPE = 2, 2, (7, 2, 1)


def volume(path, rows, description="", labels=()):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = nib.Nifti1Image(np.float32(rows).T.reshape(*SHAPE, *np.shape(rows)[:-1]), np.eye(4))
    image.header["descrip"] = description
    if labels:
        xml = f'<AFNI_atr atr_name="BRICK_LABS" >\n "{"~".join(labels)}"\n</AFNI_atr>'
        image.header.extensions.append(nib.nifti1.Nifti1Extension("afni", xml.encode()))
    image.to_filename(path)


def matrix(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(f"{path}.npy", rows)


PLAIN_PATTERNS = ["run-{run}_{name}_{count}", "run{run}/{name}_rep{count}", "{name}/run-{run}_trial{place}"]


def file_for_each_trial(model, betas, rng, patterns=PLAIN_PATTERNS):
    pattern = rng.choice(patterns)
    for row in model.itertuples():
        volume(f"b/{pattern.format(**row._asdict())}.nii", betas[row.Index])
    return "b"


def file_with_two_counts(model, betas, rng):
    """Which count is the run's is not always clear, so these may be refused."""
    patterns = ["{name}_{count}_{run}", "trial{place}_block{run}", "block{run}_trial{place}"]
    return file_for_each_trial(model, betas, rng, patterns)


def file_for_each_condition(model, betas, rng):
    as_volumes = rng.random() < 0.5
    pattern = rng.choice(["sub-01_run-{}_desc-{}_betas", "betas_run{}_{}"])
    for (run, name), rows in model.groupby(["run", "name"]):
        path = f"b/{pattern.format(run, name)}"
        volume(f"{path}.nii.gz", betas[rows.index]) if as_volumes else matrix(path, betas[rows.index])
    return "b"


def folder_for_each_condition(model, betas, rng):
    pattern = rng.choice(["{name}/run{run}/betas.nii", "run{run}/{name}/glm/betas.nii", "{name}/Run {run}/a/betas.nii"])
    for (run, name), rows in model.groupby(["run", "name"]):
        volume(f"b/{pattern.format(run=run, name=name)}", betas[rows.index])
    return "b/" + re.sub(r"{\w+}", "*", pattern)


def names_beside_the_matrix(model, betas, rng):
    is_text = not model["name"].str.fullmatch(r"[-.\d]+").all()
    names = model["name"].to_numpy(str if is_text else float)
    choice = rng.integers(3)
    if choice == 0:
        return pd.DataFrame(betas[model.index], pd.Index(names, name="trial_type"))
    if choice == 1:
        np.savez("b.npz", betas=betas[model.index], trial_type=names)
        return "b.npz"
    Path("mask.nii").unlink()
    savemat("b.mat", {"betas": betas[model.index], "trial_type": names.astype(object) if is_text else names})
    return "b.mat"


def listed_files(model, betas, rng):
    file_for_each_condition(model, betas, rng)
    return list(rng.permutation(sorted(Path("b").iterdir())))


def file_for_each_run(model, betas, rng):
    for run, rows in model.groupby("run"):
        matrix(f"b/betas_run-{run}", betas[rows.index.sort_values()])
    return "b"


def spm(model, betas, rng):
    pattern = rng.choice(["Sn({run}) {name}*bf(1)", "Sn({run}) {name}_{count}*bf(1)"])
    names = [pattern.format(**row._asdict()) for row in model.itertuples()] + ["Sn(1) button*bf(1)", "Sn(1) constant"]
    in_headers = rng.random() < 0.5
    for number, (name, row) in enumerate(zip(names, [*betas[model.index], betas[0], betas[0]]), 1):
        volume(f"b/beta_{number:04}.nii", row, f"spm_spm:beta ({number:04}) - {name}" * in_headers)
    savemat("b/SPM.mat", {"SPM": {"xX": {"name": np.array(names, object)}}})
    return "b"


def feat(model, betas, rng):
    for run, rows in model.groupby("run"):
        design = {"evs_orig": len(rows), "evs_real": 2 * len(rows)}
        for ev, row in enumerate(rows.itertuples(), 1):
            design |= {f"evtitle{ev}": f'"{row.name}_{row.count}"', f"deriv_yn{ev}": 1}
            volume(f"run{run}.feat/stats/pe{2 * ev - 1}.nii.gz", betas[row.Index])
            volume(f"run{run}.feat/stats/pe{2 * ev}.nii.gz", -betas[row.Index])
        Path(f"run{run}.feat/design.fsf").write_text("".join(f"set fmri({k}) {v}\n" for k, v in design.items()))
    return "run*.feat/stats/pe*.nii.gz"


def afni(model, betas, rng):
    model = model.sort_index().sort_values("name", kind="stable")
    labels = [f"{name}#{count}_Coef" for name, count in zip(model["name"], model.groupby("name").cumcount())]
    volume("stats.nii", np.vstack([betas[:1], betas[model.index]]), labels=["Full_Fstat", *labels])
    return "stats.nii"


def cifti(model, betas, rng):
    cortex = nib.cifti2.BrainModelAxis.from_surface(np.arange(14), 14, "cortex_left")
    Path("b").mkdir()
    for run, rows in model.groupby("run"):
        image = nib.Cifti2Image(betas[rows.index], (nib.cifti2.ScalarAxis(rows["name"].tolist()), cortex))
        image.to_filename(f"b/run-{run}.dscalar.nii")
    return "b"


FORMS = [
    file_for_each_trial,
    file_for_each_condition,
    listed_files,
    file_for_each_run,
    spm,
    feat,
    afni,
    cifti,
    file_with_two_counts,
    folder_for_each_condition,
]


def written(form, conditions, rng):
    """The study's events and betas in time order, and where the form has put those betas."""
    order = np.concatenate([rng.permutation(3 * REPEATS) % 3 for _ in range(RUNS)])
    events = pd.DataFrame(
        {"run": np.arange(RUNS).repeat(3 * REPEATS) + 1, "trial_type": [conditions[n] for n in order]}
    )
    events["onset"] = 10.0 * events.groupby("run").cumcount() + 2.5
    model = events[["run"]].assign(name=[str(conditions[n]) for n in order], place=events.groupby("run").cumcount() + 1)
    model["count"] = model.groupby(["run", "name"]).cumcount() + 1
    model = model.assign(turn=rng.permutation(3)[order]).sort_values(["run", "turn", "count"])
    betas = rng.normal(size=(len(events), 14)).astype(np.float32)
    volume("mask.nii", np.ones(14))
    return events, betas, form(model, betas, rng)


def read(source, events):
    events.to_csv("events.tsv", sep="\t", index=False)
    try:
        return mm.read(".", betas=source).betas
    except mm.InputError:
        return None


def respelt(events, rng):
    """Events that a lab might keep beside those betas: with other names for the conditions, or with more columns."""
    kinds = events["trial_type"].astype(str)
    yield events.drop(columns="trial_type")
    yield events.assign(trial_type=kinds.map(dict(zip(kinds.unique(), ["xx", "yy", "zz"]))))
    yield events.assign(trial_type=kinds.str.upper())
    yield events.assign(trial_type=kinds.str.replace(r"[\W_]", "", regex=True))
    yield events.assign(hand=rng.choice(["left", "right"], len(events)), rating=rng.integers(1, 4, len(events)))
    yield events.assign(item=rng.permutation(len(events)) + 1, trial=events.groupby("run").cumcount() + 1)


@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_the_clean_trials_or_a_refusal(form, tmp_path, monkeypatch):
    refused = []
    for seed, conditions in enumerate(CONDITIONS):
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        rng = np.random.default_rng([seed, FORMS.index(form)])
        events, betas, source = written(form, conditions, rng)
        found = read(source, events)
        refused += [conditions] * (found is None)
        tables = list(respelt(events, rng))[(seed + FORMS.index(form)) % 3 :: 3]
        for other in [found, *(read(source, table) for table in tables)]:
            assert other is None or np.array_equal(other, betas), conditions
    assert form is file_with_two_counts or set(refused) <= {(1, 2, 3)}  # such a number in a name may be a count


@pytest.mark.parametrize("conditions", CONDITIONS, ids=str)
def test_names_beside_a_matrix_pair_its_rows_or_refuse(conditions):
    rng = np.random.default_rng(CONDITIONS.index(conditions))
    events, betas, source = written(names_beside_the_matrix, conditions, rng)
    found = read(source, events)
    assert np.array_equal(found, betas) if isinstance(conditions[0], str) else found is None


def test_matlabs_newer_files_and_pandas_name_their_rows_too():
    events, betas = pd.DataFrame({"word": ["cat", "dog", "bus"]}), np.eye(3, 5, dtype=np.float32)
    with h5py.File("b.mat", "w", userblock_size=512) as file:
        file["betas"] = betas[[2, 0, 1]].T
        cells = [
            file.create_dataset(f"#refs#/{w}", data=np.uint16([[ord(c)] for c in w])) for w in sorted(events["word"])
        ]
        for cell in cells:
            cell.attrs["MATLAB_class"] = np.bytes_("char")
        file.create_dataset("names", data=[[cell.ref for cell in cells]], dtype=h5py.ref_dtype)
    with h5py.File("b.h5", "w") as file:
        file.update({"table/block0_values": betas[[2, 0, 1]], "table/axis1": np.bytes_(["bus", "cat", "dog"])})
    for name in ("b.mat", "b.h5"):
        assert np.array_equal(mm.read(name, events=events).betas, betas)


def test_a_row_without_a_label_may_have_any_name_beside_it():
    betas = np.eye(4, 5, dtype=np.float32)
    np.savez("b.npz", betas=betas, names=["face", "fixation", "house", "face"])
    assert np.array_equal(mm.read("b.npz", events=pd.DataFrame({"kind": ["face", None, "house", "face"]})).betas, betas)


def test_a_count_beside_a_matrix_must_rise():
    events, betas = pd.DataFrame({"run": [1, 1, 1, 1]}), np.eye(4, 5, dtype=np.float32)
    np.savez("b.npz", betas=betas[[2, 0, 3, 1]], trial=[3, 1, 4, 2])
    with pytest.raises(mm.InputError, match="Sort them by it"):
        mm.read("b.npz", events=events)
    np.savez("b.npz", betas=betas, trial=[1, 2, 3, 4])
    assert np.array_equal(mm.read("b.npz", events=events).betas, betas)


def test_features_go_by_the_names_or_the_count_beside_them():
    trials = mm.read(betas=np.eye(6, 7), events=pd.DataFrame({"word": ["cat", "dog", "bus"] * 2}))
    features, order = np.arange(12.0).reshape(6, 2) ** 2, [4, 0, 2, 5, 1, 3]
    np.savez("count.npz", features=features[order], trial=order)
    pd.DataFrame(features[order], pd.Index(order, name="trial") + 1, ["a", "b"]).to_csv("count.csv")
    savemat("names.mat", {"features": features[[2, 0, 1]], "names": np.array(["bus", "cat", "dog"], object)})
    for name, expected in {"count.npz": features, "count.csv": features, "names.mat": features[[0, 1, 2] * 2]}.items():
        assert np.array_equal(_values(name, trials), expected)
    np.savez("gap.npz", features=features, trial=[1, 2, 3, 5, 6, 7])
    with pytest.raises(mm.InputError, match="numbers its trials"):
        _values("gap.npz", trials)


def test_a_missing_run_is_not_taken_for_another():
    events, betas = pd.DataFrame({"run": np.arange(8) // 2 + 1}), np.eye(8, 9, dtype=np.float32)
    for run in (1, 2, 3):
        matrix(f"b/run-{run}", betas[events["run"] == run])
    with pytest.raises(mm.InputError, match="--rows 'run!=4', give that"):
        mm.read(betas="b", events=events)
    with pytest.raises(mm.InputError, match="runs 1, 2, 3, but the events of 2, 3, 4"):
        mm.read(betas="b", events=events, rows="run!=1")
    assert mm.read(betas="b", events=events, rows="run!=4").table["run"].tolist() == [1, 1, 2, 2, 3, 3]
    with pytest.raises(mm.InputError, match=r"Each of these gives that count: 'run!=1'.*'run!=4'"):
        mm.read(betas=betas[:6], events=events)


def test_numbers_in_names_are_held_against_the_events():
    betas = np.eye(4, 9, dtype=np.float32)
    for row, number in enumerate([1, 2, 4, 5]):
        matrix(f"gaps/trial_{number}", betas[row])
        matrix(f"codes/trial{row + 1}", betas[row])
        matrix(f"named/trial_type{[3, 1, 4, 2][row]}", betas[row])
        matrix(f"blocks/block{row // 2 + 1}", betas[row // 2 * 2 :][:2])
    coded = pd.DataFrame({"trial_type": [3, 1, 4, 2]})
    for folder, events, cause in [
        ("gaps", pd.DataFrame({"trial": [1, 3, 4, 5]}), "skip other numbers"),
        ("codes", coded, "as in trial_type3"),
        ("blocks", pd.DataFrame({"run": [2, 2, 1, 1]}), "runs come as 2, 1|may count the runs"),
    ]:
        with pytest.raises(mm.InputError, match=cause):
            mm.read(betas=folder, events=events)
    for folder, events in [("gaps", pd.DataFrame({"trial": [1, 2, 4, 5]})), ("named", coded)]:
        assert np.array_equal(mm.read(betas=folder, events=events).betas, betas)


def test_logs_with_the_day_first_are_refused_until_the_year_is():
    for run, (day, month) in enumerate([("30", "09"), ("01", "10")], 1):
        for name in (f"day_{day}-{month}-2024.csv", f"year_2024-{month}-{day}.csv"):
            pd.DataFrame({"run": run, "word": ["cat", "dog"]}).to_csv(name, index=False)
    for events in ("day_*.csv", sorted(Path().glob("day_*.csv"))):
        with pytest.raises(mm.InputError, match="write the dates as 2024-09-30"):
            mm.read(betas=np.eye(4, 5), events=events)
    assert mm.read(betas=np.eye(4, 5), events="year_*.csv").table["run"].tolist() == [1, 1, 2, 2]


def test_a_slash_in_a_regressors_name_is_no_folder():
    events, betas, source = written(spm, ("go/left", "go/right", "stop"), np.random.default_rng(0))
    assert np.array_equal(read(source, events), betas)


def test_spms_headers_give_the_runs_without_events():
    events, betas, source = written(spm, CONDITIONS[1], np.random.default_rng(0))
    table = mm.read(".", betas=source, rows="trial_type!=button").table.query("not blank")
    assert table["run"].tolist() == events["run"].tolist()
    assert table["unordered"].all()


def test_a_finite_impulse_response_is_refused_until_one_bin_is_listed():
    events = pd.DataFrame({"trial_type": ["house", "face"]})
    betas = np.random.default_rng(0).normal(size=(2, 6, 14)).astype(np.float32)
    volume("b/mask.nii", np.ones(14))
    for number, (kind, time) in enumerate(np.ndindex(2, 6), 1):
        name = f"Sn(1) {['face', 'house'][kind]}*bf({time + 1})"
        volume(f"b/beta_{number:04}.nii", betas[kind, time], f"spm_spm:beta ({number:04}) - {name}")
    with pytest.raises(mm.InputError, match="FIR"):
        mm.read("b", events=events)
    assert np.array_equal(mm.read("b", betas=["beta_0004.nii", "beta_0010.nii"], events=events).betas, betas[::-1, 3])


def test_hemispheres_beside_conditions_that_are_called_left_and_right():
    events = pd.DataFrame({"run": [1, 1, 1, 1], "hand": ["right", "left", "left", "right"]})
    betas = np.random.default_rng(0).normal(size=(4, 14)).astype(np.float32)
    for side, columns in {"left": slice(7), "right": slice(7, 14)}.items():
        matrix(f"sides/{side}", betas[:, columns])
        for hand, rows in events.groupby("hand"):
            matrix(f"both/hemi-{side[0].upper()}_hand_{hand}", betas[rows.index, columns])
    for folder in ("sides", "both"):
        assert np.array_equal(mm.read(betas=folder, events=events).betas, betas)


def test_a_structs_own_runs_must_agree_with_the_events():
    savemat("ds.mat", {"ds": {"samples": np.eye(4, 5), "sa": {"chunks": [[1], [2], [1], [2]]}}})
    with pytest.raises(mm.InputError, match="own 'chunks' disagrees"):
        mm.read("ds.mat", events=pd.DataFrame({"run": [1, 1, 2, 2]}))


def test_a_map_keeps_its_masks_space():
    mask = nib.Nifti1Image(np.ones(SHAPE), np.eye(4))
    mask.set_sform(np.eye(4), "mni")
    volume("betas.nii", np.eye(4, 14))
    assert mm.as_map(np.ones(14), mm.read("betas.nii", mask=mask)).header["sform_code"] == 4


def test_a_cifti_mask_is_laid_on_by_its_vertices():
    cortex = nib.cifti2.BrainModelAxis.from_surface
    left, right = cortex([0, 2, 3], 4, "cortex_left"), cortex([1, 2], 4, "cortex_right")
    thalamus = nib.cifti2.BrainModelAxis.from_mask(np.ones((2, 1, 1), bool), "thalamus_left", np.eye(4))
    betas = np.random.default_rng(0).normal(size=(4, 7)).astype(np.float32)
    brain = nib.Cifti2Image(betas, (nib.cifti2.SeriesAxis(0, 1, 4), left + right + thalamus))
    mask = nib.Cifti2Image(np.array([[1.0, 0, 0, 1, 0]]), (nib.cifti2.ScalarAxis(["V1"]), right + left))
    assert np.array_equal(mm.read(betas=brain, mask=mask).betas, betas[:, [1, 3]])
