"""Data flows one way: a part imports only from the parts before it."""

import ast
import graphlib
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src" / "matperm"
ALGORITHMS = ["method", "assignment", "split", "bethe", "exact", "scaling", "bounds", "smc", "mcmc"]
LAYERS = [
    *("_version", "_errors", "_kernels", "_runtime", "_problem"),
    *(f"_algorithms.{name}" for name in ALGORITHMS),
    "_algorithms",  # Any further algorithm
    *("_planning", "_api", "_files", "_gradients"),
]


def layer(module):
    """Everything else (theory, adapters, the command line) stands on top."""
    places = [k for k, name in enumerate(LAYERS) if f"{module}.".startswith(f"{name}.")]
    return min(places, default=len(LAYERS))


def imports(nodes):
    names = set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
    return {name.removeprefix("matperm.") for name in names if name.split(".")[0] == "matperm"}


TREES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in SOURCE.rglob("*.py")
}


@pytest.mark.parametrize("part", LAYERS[2:])
def test_imports_point_down(part):
    modules = [module for module in TREES if layer(module) == layer(part)]
    upward = [
        f"{module} imports {name}"
        for module in modules
        for name in imports(ast.walk(TREES[module]))
        if layer(name) > layer(module)
    ]
    assert modules
    assert not upward


def test_no_modules_import_each_other_at_the_top():
    needs = {
        module: {name if name in TREES else name.rpartition(".")[0] for name in imports(tree.body)}
        for module, tree in TREES.items()
    }
    assert set(graphlib.TopologicalSorter(needs).static_order()) >= set(TREES)
