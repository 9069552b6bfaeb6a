"""Docstrings are the reference: their examples run, and they name every argument and field."""

import dataclasses
import doctest
import importlib
import inspect
import re
import sys
import typing
from functools import cached_property
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("edfa_jax", "linkopt")

WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)


@pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")
@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testmod(
        importlib.import_module(module), verbose=False, optionflags=flags
    )
    assert attempted
    assert not failed


def defined_in(thing, package):
    return (getattr(thing, "__module__", None) or "").split(".")[0] == package


def public_objects(package):
    """By name: what a package exports, and the classes that those return or hold, in depth."""
    root = importlib.import_module(package)
    todo, found = [getattr(root, name) for name in root.__all__], {}
    while todo:
        thing = todo.pop()
        if inspect.ismodule(thing):
            own = (x for name, x in vars(thing).items() if not name.startswith("_"))
            todo += [x for x in own if getattr(x, "__module__", None) == thing.__name__]
        elif typing.get_origin(thing):
            todo += typing.get_args(thing)
        elif callable(thing) and defined_in(thing, package) and thing not in found.values():
            found[f"{thing.__module__}.{thing.__qualname__}"] = thing
            todo += results(thing, package)
    return found


def results(thing, package):
    """The annotations of what a function returns, or of a class's fields, and its methods'."""
    if not inspect.isclass(thing):
        returned = getattr(thing, "__annotations__", {}).get("return")
        if isinstance(returned, str):
            returned = vars(sys.modules[thing.__module__]).get(returned)
        return [returned]
    annotations = {}
    for base in reversed(thing.__mro__):
        annotations |= inspect.get_annotations(base)
    found = [annotations[name] for name in fields(thing) if name in annotations]
    for method in methods(thing, package).values():
        found += results(method, package)
    return found


def methods(cls, package):
    """The functions behind a class's public methods and properties, inherited ones too."""
    found = {}
    for name in dir(cls):
        member = inspect.getattr_static(cls, name, None)
        if isinstance(member, property):
            member = member.fget
        elif isinstance(member, cached_property):
            member = member.func
        elif isinstance(member, classmethod | staticmethod):
            member = member.__func__
        if not name.startswith("_") and inspect.isfunction(member) and defined_in(member, package):
            found[name] = member
    return found


def fields(cls):
    """The public fields of a record, or else the arguments of a class's own constructor."""
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
        if "flax" in {base.__module__.split(".")[0] for base in cls.__mro__}:
            names = [name for name in names if name not in ("parent", "name")]
    elif hasattr(cls, "_fields"):
        names = cls._fields
    elif hasattr(cls, "model_fields"):
        names = cls.model_fields
    else:
        names = (
            arguments(cls.__init__)
            if defined_in(cls.__init__, cls.__module__.split(".")[0])
            else []
        )
    return [name for name in names if not name.startswith("_")]


def arguments(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


def omissions(label, docstring, names):
    """What a docstring lacks. Each name needs an entry such as `name: ...` or `a, b: ...`."""
    if not docstring:
        return [f"{label} has no docstring"]
    entries = re.findall(r"^ +((?:\*{0,2}\w+, )*\*{0,2}\w+):", docstring, re.MULTILINE)
    described = set(re.findall(r"\w+", " ".join(entries)))
    return [f"{label} does not describe `{name}`" for name in names if name not in described]


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_describes_its_arguments_and_fields(package):
    public, missing = public_objects(package), []
    assert len(public) > len(importlib.import_module(package).__all__)
    for label, thing in public.items():
        if not inspect.isclass(thing):
            missing += omissions(label, inspect.getdoc(thing), arguments(thing))
            continue
        # A field that a class inherits may be described where it is declared.
        bases = [base for base in thing.__mro__[1:] if defined_in(base, package)]
        inherited = "\n".join(base.__doc__ or "" for base in bases)
        written = thing.__doc__ and not thing.__doc__.startswith(f"{thing.__name__}(")
        missing += omissions(label, written and f"{thing.__doc__}\n{inherited}", fields(thing))
        for name, method in methods(thing, package).items():
            docstring = inspect.getdoc(getattr(thing, name))
            missing += omissions(f"{label}.{name}", docstring, arguments(method))
    assert not missing, "\n".join(missing)


def test_an_argument_that_is_only_mentioned_counts_as_undescribed():
    docstring = "Uses `seed`.\n\nArgs:\n    data: Records.\n    **options: Others."
    assert omissions("f", docstring, ["data", "options", "seed"]) == ["f does not describe `seed`"]
    assert omissions("f", None, []) == ["f has no docstring"]
