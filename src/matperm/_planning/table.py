"""The one table of algorithms. Each is imported only when a block needs it."""

import functools
import pkgutil
from typing import Any, NamedTuple

from matperm._algorithms.interface import COUNT, DRAWS, MARGINALS, VALUE
from matperm._planning.methods import Exactness, Method

_VALUES = VALUE, MARGINALS
_ALL = *_VALUES, COUNT, DRAWS
_UNCOUNTED = *_VALUES, DRAWS


class Algorithm(NamedTuple):
    """The functions are named by their paths under ``matperm``.

    An exact algorithm's ``entry`` takes a block, a goal and a probe, and returns a ``Candidate`` or
    None. Any other's takes a ``Share`` of the call, and returns the steps that answer its blocks.
    """

    name: str
    goals: tuple[str, ...]
    entry: str
    is_exact: bool = True
    quick_pass: str = ""  # For methods that are never exact; it takes the call.


# Exact algorithms are asked in this order. Those that must probe come last, since the best time so
# far tells how much probing can pay. A narrow block's tree costs less than a test of planarity.
ALGORITHMS = (
    Algorithm("glynn", _ALL, "_algorithms.exact.glynn.candidate:square_candidate"),
    Algorithm("partial glynn", _VALUES, "_algorithms.exact.glynn.candidate:partial_candidate"),
    Algorithm("subsets", _ALL, "_algorithms.exact.subsets.candidate:subsets_candidate"),
    Algorithm("rooks", (*_VALUES, COUNT), "_algorithms.exact.rooks.candidate:rooks_candidate"),
    Algorithm("rejection", (DRAWS,), "_algorithms.rejection:rejection_candidate"),
    Algorithm("rescaled", _UNCOUNTED, "_algorithms.exact.simplify:rescaled_candidate"),
    Algorithm("pruned", _UNCOUNTED, "_algorithms.exact.simplify:pruned_candidate"),
    Algorithm("tree", _ALL, "_algorithms.exact.tree.candidate:tree_candidate"),
    Algorithm("planar", _ALL, "_algorithms.exact.planar.candidate:planar_candidate"),
    Algorithm("estimate", _VALUES, "_planning.best_effort:estimate_steps", False),
    Algorithm("best effort", _VALUES, "_planning.best_effort:best_effort_steps", False),
    Algorithm("chain", (DRAWS,), "_planning.draws:chain_steps", False),
    Algorithm("bounds", (VALUE,), "_planning.bounds:bounds_steps", False),
    Algorithm(
        "belief propagation",
        _VALUES,
        "_planning.propagation:propagation_steps",
        False,
        "_planning.propagation:quick_pass",
    ),
    Algorithm(
        "loop correction",
        _VALUES,
        "_planning.propagation:correction_steps",
        False,
        "_planning.propagation:correction_pass",
    ),
)
_BY_NAME = {algorithm.name: algorithm for algorithm in ALGORITHMS}


@functools.cache
def load(path: str) -> Any:
    return pkgutil.resolve_name(f"matperm.{path}")


def exact_algorithms(goal: str) -> list[Algorithm]:
    return [algorithm for algorithm in ALGORITHMS if algorithm.is_exact and goal in algorithm.goals]


@functools.cache
def _serving(names: tuple[str, ...], goal: str) -> list[Algorithm]:
    return [_BY_NAME[name] for name in names if goal in _BY_NAME[name].goals]


def inexact_algorithm(method: Method | type[Method], goal: str) -> Algorithm:
    """For the blocks that the method does not answer exactly. It must serve the goal."""
    return _serving(method.algorithms, goal)[0]


def serves(method: Method, goal: str) -> bool:
    is_exact = method.exactness is Exactness.ALWAYS
    return is_exact or bool(_serving(method.algorithms, goal))
