"""The commands in the guides must work."""

import json
import re
import shlex
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from test_bold import write_scans

import mindeye_mem as mm
from mindeye_mem.cli import parser
from mindeye_mem.presets import resolve
from mindeye_mem.settings.decoder import DecodeConfig
from mindeye_mem.settings.methods import CorrectorConfig, GeneratorConfig, PretrainConfig

NOTEBOOKS = Path(__file__).parents[1] / "nbs"
KINDS = {
    "train": DecodeConfig,
    "prepare": DecodeConfig,
    "pretrain": PretrainConfig,
    "train-generator": GeneratorConfig,
    "train-corrector": CorrectorConfig,
}


def prose(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def outputs(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    saved = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    return "".join("".join(data.get("text/markdown", "")) for data in saved)


def test_the_guides_commands_parse():
    text = "\n".join(map(prose, NOTEBOOKS.glob("guides/*.ipynb"))).replace("mindeye_mem_train", "mindeye_mem train")
    lines = re.findall(r"mindeye_mem (.+)", "\n".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)))
    assert len(lines) > 25
    for line in lines:
        flags = vars(parser().parse_args(shlex.split(line)))
        kind = KINDS.get(flags["command"])
        if kind:
            resolve(kind, {key: value for key, value in flags.items() if key in kind.model_fields})


@pytest.mark.parametrize("pattern", ["guides/*.ipynb", "**/[0-9]*.ipynb"])
def test_flags_in_the_prose_exist(pattern):
    commands = parser()._subparsers._group_actions[0].choices.values()
    known = {flag for command in commands for flag in command._option_string_actions}
    named = {flag for path in NOTEBOOKS.glob(pattern) for flag in re.findall(r"`(--[\w-]+\w)[` ]", prose(path))}
    assert named
    assert named <= known | {"--mem", "--gpus-per-node", "--gpus-per-task"}  # Slurm's


SMALLER = {  # flags that are put after a guide's own, so that its commands take seconds
    "simulate": "--trials 300 --voxels 30 --image_size 8",
    "train": "--preset tiny --max_steps 2 --num_past 2 --valid_fraction 0.1",
    "pretrain": "--max_steps 2 --num_past 2",
    "compare": "--max_steps 2 --num_past 2 --seeds 1 --memories filter --arms",
    "train-generator": "--max_steps 2 --width 32 --feature_net none --align_weight 0",
    "train-corrector": "--max_steps 2 --feature_net none --perceptual_weight 0",
    "eval": "--metrics pixcorr",
    "prepare": "--preset tiny",
}
NEEDS_MORE = re.compile(r"last\.pth|runs/imported|--demo$|prepare .*--metrics")  # others' weights, a download, minutes


def run_guide(cli, name, chosen=""):
    """Run those of a guide's commands that match `chosen`, in their order."""
    script = "\n".join(re.findall(r"```sh\n(.*?)```", prose(NOTEBOOKS / f"guides/{name}.ipynb"), re.DOTALL))
    lines = re.findall(r"^mindeye_mem (.+)", script.replace("mindeye_mem_train", "mindeye_mem train"), re.MULTILINE)
    lines = [line for line in lines if re.search(chosen, line) and not NEEDS_MORE.search(line)]
    assert lines
    for line in lines:
        cli(*shlex.split(line), *SMALLER.get(line.split()[0], "").split())


def test_the_guides_on_the_first_study_run(cli):
    for name in ("first_run", "identification", "voxels", "memory", "slurm"):
        run_guide(cli, name)
    assert Path("found.csv").exists()
    assert Path("runs/memory/report.html").exists()


def test_the_guide_without_pictures_runs(cli):
    rng = np.random.default_rng(0)
    Path("my_study").mkdir()
    np.save("my_study/betas.npy", rng.normal(size=(200, 5)))
    rows = [f"{trial // 20}\t{rng.integers(180)}" for trial in range(200)]
    Path("my_study/events.tsv").write_text("\n".join(["run\torientation", *rows]))
    run_guide(cli, "cross_validation", "orientation")
    assert Path("decoded.csv").read_text().startswith("subject,trial,decoded,uncertainty")


def test_the_guide_on_reconstruction_runs(cli):
    cli("simulate", "--out", "study", *SMALLER["simulate"].split())
    cli("train", "--data_path", "study", "--preset", "tiny", "--design", "encoding", "--model_name", "first")
    run_guide(cli, "reconstruction")
    assert Path("pictures/grid.png").exists()


@pytest.mark.draws
def test_the_guide_on_nsd_runs(cli):
    cli("simulate", "--out", "nsd", "--layout", "nsd", *SMALLER["simulate"].split())
    cli("simulate", "--out", "official", "--layout", "nsd_official", *SMALLER["simulate"].split())
    run_guide(cli, "nsd")
    assert Path("runs/direct/report.html").exists()


@pytest.mark.draws
def test_the_guides_from_the_scanner_to_a_paper_run(cli, real_data):
    write_scans(runs=8)
    for path in list(Path("bids").rglob("*task-view*")):
        path.rename(path.with_name(path.name.replace("task-view", "task-scenes").replace("sub-A1", "sub-01")))
    for folder in list(Path("bids").rglob("sub-A1")):
        folder.rename(folder.with_name("sub-01"))
    Path("bids").rename("my_bids")
    nib.Nifti1Image(np.ones((5, 5, 5), np.uint8), np.diag([2.0, 2, 2, 1])).to_filename("visual.nii.gz")
    Path("haxby").symlink_to(real_data / "haxby")
    run_guide(cli, "own_study")

    Path("haxby_blocks").rename("haxby_study")
    for name in ("subj01", "subj02", "subj05"):
        shutil.copytree("runs/tiny-rr-1", f"runs/{name}")
    run_guide(cli, "cross_validation", "haxby|table")
    assert list(Path("haxby_result/figures").glob("*.pdf"))
    assert "Mean" in Path("table.tex").read_text()


def test_the_saved_reference_and_interface_pages_are_current():
    """The site shows their saved tables. If this fails, run those two notebooks."""
    reference, interface = (outputs(NOTEBOOKS / name) for name in ("guides/reference.ipynb", "guides/interface.ipynb"))
    for command in parser()._subparsers._group_actions[0].choices.values():
        for action in command._actions:
            if action.option_strings and action.dest not in ("help", "config", "cpu", "figures"):
                assert f"`--{action.dest}`" in reference
                assert action.help.partition(" [")[0] in reference.replace("\\", "")
    for name in mm.__all__:
        assert f"[mm.{name}]" in interface
    assert all(f"`.{method}" in interface for method in dir(mm.Decoder) if not method.startswith("_"))


def test_the_tour_gives_the_figures_that_it_shows(real_data):
    Path("bars").symlink_to(real_data / "bars")
    cells = json.loads((NOTEBOOKS / "00_tour.ipynb").read_text(encoding="utf-8"))["cells"]
    names = {}
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), names)
    result = names["result"]
    assert np.allclose(result.gain["score"], [0.669, 0.602, 0.458], atol=0.025)
    assert (result.voxels["r2"] > 0.1).sum() > 500
