"""Data flows one way: a part imports only from the parts before it."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from matperm._planning import table
from matperm._planning.methods import METHODS

SOURCE = Path(__file__).parents[1] / "src" / "matperm"
ALGORITHMS = [
    *("answers", "assignment", "split", "scaling", "interface"),
    *("small", "bandwidth", "elimination_tree", "selected_inversion"),
    *("bethe", "exact", "bounds", "smc", "mcmc"),
]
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


def test_no_imports_form_a_circle():
    """Imports inside functions count too, and so do those that the table of algorithms makes."""
    needs = {
        module: {
            name if name in TREES else name.rpartition(".")[0] for name in imports(ast.walk(tree))
        }
        for module, tree in TREES.items()
    }
    for algorithm in table.ALGORITHMS:
        # The table only names an entry. The module that calls it is the one that depends on it.
        caller = "_planning.forecast" if algorithm.is_exact else "_planning.planner"
        paths = filter(None, (algorithm.entry, algorithm.quick_pass))
        needs[caller] |= {path.partition(":")[0] for path in paths}
    assert set(graphlib.TopologicalSorter(needs).static_order()) >= set(TREES)


def test_algorithms_know_nothing_of_seconds():
    timed = {
        path.relative_to(SOURCE / "_algorithms").parts[0]
        for path in (SOURCE / "_algorithms").rglob("*.py")
        if re.search(r"(?<![a-z])seconds", path.read_text("utf-8").lower())
    }
    assert not timed


def test_every_algorithm_in_the_table_loads():
    for algorithm in table.ALGORITHMS:
        assert callable(table.load(algorithm.entry))
    named = {name for method in METHODS.values() for name in method.algorithms}
    assert named <= {algorithm.name for algorithm in table.ALGORITHMS}


def test_a_small_call_loads_only_the_quick_pass():
    script = "import sys, matperm; matperm.permanent([[1, 2], [3, 4]]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    unwanted = "bethe", "bounds", "smc", "mcmc", "scaling", "exact.tree", "exact.simplify"
    assert "matperm._algorithms.exact.quick" in loaded
    assert not {f"matperm._algorithms.{name}" for name in unwanted} & set(loaded)
