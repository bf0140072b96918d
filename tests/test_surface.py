"""Programs written against a release keep working. The files in `surfaces/` are never regenerated."""

import inspect
import json
import pkgutil
from pathlib import Path

import numpy as np
import pytest

from mindeye_mem._moved import ARGUMENTS
from mindeye_mem.cli import parser


@pytest.fixture(params=sorted(Path(__file__).parent.glob("surfaces/*.json")), ids=lambda path: path.stem)
def surface(request):
    return json.loads(request.param.read_text())


def find(name):
    """The object, or None for a setting, which is a field of its class and not an attribute."""
    owner, _, last = name.rpartition(".")
    if ":" in owner and last in getattr(pkgutil.resolve_name(owner), "model_fields", ()):
        return None
    return pkgutil.resolve_name(name)


def takes(function, released):
    """Whether every call that fitted the `released` arguments still fits, by position and by name."""
    now = inspect.signature(function).parameters.values()
    named = [p for p in now if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    renamed = ARGUMENTS.get(f"{function.__module__}:{function.__qualname__}".removeprefix("mindeye_mem."), {})
    then = [renamed.get(word, word) for word in released.split() if not word.startswith("*")]
    stars = {"**" if p.kind == p.VAR_KEYWORD else "*" for p in now if p not in named}
    required = {p.name for p in named if p.default is p.empty}
    return (
        [p.name for p in named[: len(then)]] == [word.rstrip("=") for word in then]
        and required <= set(then)
        and {"*" * word.count("*") for word in released.split()} - {""} <= stars
    )


def test_the_check_notices_a_break():
    assert takes(lambda a, b=1, c=2: 0, "a b=")
    assert not takes(lambda b, a=1: 0, "a b=")
    assert not takes(lambda a, b: 0, "a b=")
    assert not takes(lambda a, b: 0, "a")
    assert not takes(lambda a: 0, "a **options")


def test_released_names_take_their_arguments(surface):
    found = {name: find(name) for name in surface["names"]}
    assert [name for name, then in surface["names"].items() if then is not None and not takes(found[name], then)] == []


def test_renamed_arguments_are_taken_by_their_old_names():
    from mindeye_mem.eval.retrieval import top_k

    assert top_k(rival_counts=np.array([0, 1]), images=5, pool=5).tolist() == [1, 0]


def test_released_commands_take_their_flags(surface):
    commands = parser()._subparsers._group_actions[0].choices
    for command, flags in surface["flags"].items():
        assert set(flags.split()) <= commands[command]._option_string_actions.keys(), command
