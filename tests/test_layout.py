"""The shape of the project: imports run one way, and `--help` stays light."""

import ast
import graphlib
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("edfa_jax", "linkopt")
    for path in (ROOT / package).rglob("*.py")
}


def imports(module):
    """Everything that a module imports, inside functions too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                name = f"{node.module}.{alias.name}"
                yield name if name in MODULES else node.module


GRAPH = {module: set(imports(module)) for module in MODULES}


def reached(module):
    found, todo = set(), [module]
    while todo:
        fresh = GRAPH.get(todo.pop(), set()) - found
        found |= fresh
        todo += fresh
    return found


def test_imports_have_no_cycle():
    order = list(graphlib.TopologicalSorter(GRAPH).static_order())
    assert order.index("edfa_jax.units") < order.index("linkopt.cli")


LAYERS = {
    "edfa_jax": "errors units threads compilation progress display < files < data < splits"
    " < formats inference < models < simulator < workflows < comparison < plots reporting"
    " < terminal < cli",
    "linkopt": "spec < physics < elements < cascade < objectives < evaluation"
    " < search telemetry < calibration network changes < plots reporting < formats"
    " < batch < cli",
}
"""From the bottom up. Subjects of one layer may import each other, short of a cycle."""
RANK = {
    f"{package}.{subject}": rank
    for rank, (package, layer) in enumerate(
        (package, layer) for package, layers in LAYERS.items() for layer in layers.split("<")
    )
    for subject in layer.split()
}


def rank(module):
    return RANK[".".join(module.split(".")[:2])]


def test_no_module_imports_from_a_layer_above_its_own():
    inner = MODULES.keys() - LAYERS.keys()
    pairs = [(module, used) for module in inner for used in GRAPH[module] & inner]
    assert len(pairs) > 100
    assert not [pair for pair in pairs if rank(pair[0]) < rank(pair[1])]


@pytest.mark.parametrize(
    ("subject", "barred"),
    [
        ("edfa_jax", "linkopt jax._src"),
        ("linkopt", "jax._src"),
        ("edfa_jax.simulator", "edfa_jax.models.physics"),
        ("edfa_jax.formats", "jax"),
        ("edfa_jax.models", "edfa_jax.formats matplotlib"),
        ("linkopt.search", "edfa_jax.formats edfa_jax.terminal matplotlib"),
    ],
)
def test_a_subject_does_without(subject, barred):
    used = set().union(*(reached(module) for module in MODULES if module.startswith(subject)))
    assert used
    prefixes = tuple(f"{name}." for name in barred.split())
    assert not [name for name in used if f"{name}.".startswith(prefixes)]


def test_no_class_name_is_defined_twice():
    homes = defaultdict(list)
    for module, path in MODULES.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(module)
    assert homes["Link"] == ["linkopt.cascade.link"]
    assert not {name: modules for name, modules in homes.items() if len(modules) > 1}


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


@pytest.mark.parametrize("package", ["edfa_jax", "linkopt"])
def test_help_never_imports_jax(package):
    done = python(
        f"import sys; from {package}.cli import app; from edfa_jax.terminal import run\n"
        "for name in ['', *app]: run(app, [*name.split(), '--help'])\n"
        "print({'jax', 'pandas', 'scipy', 'matplotlib'} & set(sys.modules))"
    )
    assert "--json" in done.stdout
    assert done.stdout.endswith("set()\n")


def test_a_link_of_ideal_amplifiers_never_imports_flax():
    done = python(
        "import sys; from linkopt import Amplifier, Channels, Link, evaluate, optimize\n"
        "Link(Channels(frequency_thz=[193.0]), [Amplifier(gain_db=10)])\n"
        "print('flax' in sys.modules)"
    )
    assert done.stdout == "False\n"


def test_importing_changes_no_jax_setting():
    done = python(
        "import jax; before = dict(jax.config.values)\n"
        "from edfa_jax import *; from linkopt import *\n"
        "print([name for name, value in before.items() if jax.config.values[name] != value])"
    )
    assert done.stdout == "[]\n"


@pytest.mark.parametrize("package", ["edfa_jax", "linkopt"])
def test_every_name_in_the_manual_is_there_after_a_plain_import(package):
    manual = "".join(
        page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    )
    names = set(re.findall(rf"(?<!from )(?<!keys )\b{package}\.(?!rst)(\w+)", manual))
    done = python(f"import {package}; print(*dir({package})); {package}.plots")
    assert "plots" in names
    assert names <= set(done.stdout.split())
