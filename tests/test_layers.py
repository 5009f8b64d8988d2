"""Imports point down the layers of docs/engine.md, and never in a circle."""

import ast
from graphlib import TopologicalSorter

from tests.guest.processes import ROOT

LAYERS = [
    "_native",
    "_linalg",
    "_columns",
    "_greedy",
    "_families",
    "_inputs",
    "_display",
    "selection",
    "knockoffs",
    "simulation",
]
FILES = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("fastfwd/**/*.py")}


def imports_of(path):
    """The modules that a file imports anywhere, also inside functions and for type checking."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


IMPORTS = {module: set(imports_of(path)) for module, path in FILES.items()}


def test_no_import_circle():
    order = list(TopologicalSorter({module: used & FILES.keys() for module, used in IMPORTS.items()}).static_order())
    assert order.index("fastfwd._greedy.dispatch") < order.index("fastfwd.selection.forward")


def test_no_layer_imports_a_higher_one():
    level = {module: LAYERS.index(module.split(".")[1]) for module in FILES if module.split(".")[1] in LAYERS}
    assert [(a, b) for a in level for b in IMPORTS[a] if level.get(b, 0) > level[a]] == []


def test_only_the_machine_layer_imports_the_compiler():
    users = {
        module for module, used in IMPORTS.items() if {name.split(".")[0] for name in used} & {"numba", "llvmlite"}
    }
    assert {module.split(".")[1] for module in users} == {"_native"}
