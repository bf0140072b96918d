"""The commands in the guides must be ones that the command line takes."""

import json
import re
import shlex
from pathlib import Path

import pytest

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


def test_the_guides_commands_parse():
    text = "\n".join(map(prose, NOTEBOOKS.glob("guides/*.ipynb"))).replace("mindeye_mem_train", "mindeye_mem train")
    lines = re.findall(r"mindeye_mem (.+)", "\n".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)))
    assert len(lines) > 25
    for line in lines:
        flags = vars(parser().parse_args(shlex.split(line)))
        if kind := KINDS.get(flags["command"]):
            resolve(kind, {key: value for key, value in flags.items() if key in kind.model_fields})


@pytest.mark.parametrize("pattern", ["guides/*.ipynb", "**/[0-9]*.ipynb"])
def test_flags_in_the_prose_exist(pattern):
    commands = parser()._subparsers._group_actions[0].choices.values()
    known = {flag for command in commands for flag in command._option_string_actions}
    named = {flag for path in NOTEBOOKS.glob(pattern) for flag in re.findall(r"`(--[\w-]+\w)[` ]", prose(path))}
    assert named
    assert named <= known | {"--mem", "--gpus-per-node", "--gpus-per-task"}  # Slurm's
