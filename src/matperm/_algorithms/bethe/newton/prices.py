"""What the parts of a Newton step cost, so that a budget can end a run.

The unit of work is one edge of the graph in one step. The ratios come from timings.
"""

from matperm._kernels.compile import jitable

# A unit pays for this many products of blocks in sampled factors, or for this many swept edges.
PRODUCTS_PER_UNIT, SWEPT_EDGES_PER_UNIT = 2, 5
_PER_STEP, _PER_ACTIVE_EDGE, _PER_EXACT_EDGE = 4000, 10, 70
_BAND_UPDATES_PER_UNIT = 80


@jitable
def step_work(n_edges: int, n_active: int) -> int:
    """All but the solve."""
    return _PER_STEP + n_edges + _PER_ACTIVE_EDGE * n_active


def exact_work(n_nodes: int, n_active: int, width: int) -> int:
    """SciPy's factors cannot be stopped part way, so they are priced by the graph's bandwidth."""
    updates = min(n_nodes, n_active) * width**2
    return max(_PER_EXACT_EDGE * n_active, updates // _BAND_UPDATES_PER_UNIT)


def fill_work(exact: int, n_active: int) -> int:
    """The part of ``exact_work`` that factors with no fill would not cost."""
    return exact - _PER_EXACT_EDGE * n_active
