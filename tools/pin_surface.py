"""Print what programs may rely on in the installed package, as JSON for `tests/surfaces/`. Run it on each release."""

import inspect
import json
import pkgutil
from importlib import import_module

import mindeye_mem
from mindeye_mem.cli import parser


def arguments(function):
    """Names in order, with `=` after those that have a default, and stars as in Python."""
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    parameters = inspect.signature(function).parameters.values()
    return " ".join(stars.get(p.kind, "") + p.name + "=" * (p.default is not p.empty) for p in parameters)


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("mindeye_mem")


def members(kind):
    """A class's public methods with their arguments, and its properties and fields with None."""
    names = {name for base in kind.__mro__ if is_ours(base) for name in vars(base)}
    for name in sorted(name for name in names if not name.startswith("_") or name in ("__init__", "__call__")):
        value = getattr(kind, name, None)
        yield name, arguments(value) if inspect.isfunction(value) or inspect.ismethod(value) else None
    yield from ((name, None) for name in getattr(kind, "model_fields", ()))


def names():
    found = pkgutil.walk_packages(mindeye_mem.__path__, "mindeye_mem.")
    for module in ["mindeye_mem", *(module.name for module in found if "._" not in module.name)]:
        for name in getattr(import_module(module), "__all__", ()):
            value = getattr(import_module(module), name)
            yield f"{module}:{name}", arguments(value) if inspect.isfunction(value) else None
            if inspect.isclass(value) and is_ours(value):
                yield from ((f"{module}:{name}.{member}", own) for member, own in members(value))


commands = parser()._subparsers._group_actions[0].choices
flags = {name: " ".join(own._option_string_actions) for name, own in commands.items()}
print(json.dumps({"names": dict(names()), "flags": flags}, indent=0))
