"""Which edges the determinant of a large graph can afford, and the order of its nodes."""

from typing import Any, NamedTuple

import numpy as np

from matperm._algorithms.bandwidth import bandwidth
from matperm._algorithms.elimination_tree import Tree, tree_of
from matperm._algorithms.loop_correction.determinant import front_work, most_work, settle_order
from matperm._algorithms.loop_correction.edges import Linearised
from matperm._algorithms.loop_correction.fronts import Factors, new_factors
from matperm._kernels.arrays import Floats, Indices, Integers

# The least strengths of a kept edge, among which one is chosen. They are closest where most of the
# correction is, since the order of the lines can decide between two of them.
_THRESHOLDS = (1e-7, 1e-5, 1e-4, 1e-3, *np.geomspace(3e-3, 1, 11))
# Ordering an expander takes quadratic time. Its bandwidth is quick to find, and overstates the work
# of its factors by this much at most.
_OVERSTATED = 4
# Minimum degree takes quadratic time on dense nodes, so they go last. They have more edges than
# this many times the root of the number of nodes.
_DENSE = 3
# Each block that waits for its parent's front takes fresh memory, which costs this much work. In a
# wide matrix, every column's front waits at once.
_WORK_PER_WAITING_BLOCK = 5000
_TINY = np.finfo(float).tiny


class Thinning(NamedTuple):
    """The discrete choices behind a correction. Its value jumps a little where they change."""

    pairs: Integers  # Each kept edge's two nodes, as one number
    node_at: Indices  # The order of elimination, with one more node, the hub
    rules: Indices  # By node: how its pivot is saturated
    tree: Tree
    dropped: float  # The other edges' share of the squared beliefs


def choose_thinning(model: Linearised) -> Thinning:
    """Keep the most edges that are affordable, by bisection among the thresholds."""
    size, strength = model.nodes.size, _strengths(model)
    allowed = most_work(size, strength.size)
    by_count = {np.count_nonzero(strength >= least): least for least in _THRESHOLDS}
    untried, found = [least for count, least in by_count.items() if count], None
    while untried:
        middle = (len(untried) - 1) // 2
        kept = np.flatnonzero(strength >= untried[middle])
        ends = _ends(model, kept)
        # So few edges are nearly a forest, which has no fill however wide it is.
        is_narrow = kept.size <= size or front_work(bandwidth(ends, size)) <= _OVERSTATED * allowed
        if is_narrow and _work((order := _order(model, ends))[-1]) <= allowed:
            found, untried = (kept, order), untried[:middle]
        else:
            untried = untried[middle + 1 :]
    none = np.empty(0, np.intp)
    kept, order = found or (none, _order(model, _ends(model, none)))
    squares = np.square(1 - 1 / model.edges["weight"])
    dropped = max(1 - squares[kept].sum() / (squares.sum() + _TINY), 0.0)
    return Thinning(_pairs(model)[kept], *order, dropped)


def _order(model: Linearised, ends: Indices) -> tuple[Indices, Indices, Tree]:
    """The three fields of a ``Thinning`` that follow from its edges."""
    size = model.nodes.size
    node_at, rules = _minimum_degree(ends, size), np.empty(size, np.int32)
    settle_order(model, node_at, rules)
    # The hub may carry little flow, so it is not last. The nodes after it fill in, so only one is.
    node_at = np.insert(node_at, size - 1, size)
    return node_at, rules, tree_of(*_links(ends, node_at), size + 1)


def _work(tree: Tree) -> float:
    border = np.diff(tree.border.start)
    work = (front_work(np.diff(tree.first) + border) - front_work(border)).sum()
    return float(work + _WORK_PER_WAITING_BLOCK * (tree.offset + border**2).max())


def thinned(model: Linearised, thinning: Thinning) -> tuple[Indices, Factors]:
    """Return the kept edges, and room for factors in which the hub is linked to every node."""
    kept = np.flatnonzero(np.isin(_pairs(model), thinning.pairs)).astype(np.int32)
    links = _links(_ends(model, kept), thinning.node_at)
    return kept, new_factors(thinning.tree, thinning.node_at, *links)


def _strengths(model: Linearised) -> Floats:
    """An edge's entries, and the odds that it is busy.

    The entries are taken under the scaling that makes each node's two sums equal. Under the best
    assignment's own, which is not unique, the least change of weights could keep other edges.
    """
    edges, nodes = model.edges, model.nodes
    gauge = np.sqrt(nodes["into"] + _TINY) / np.sqrt(nodes["out"] + _TINY)
    ratio = gauge[edges["lower"]] / gauge[edges["upper"]]
    return np.asarray(edges["up"] * ratio + edges["down"] / ratio + edges["weight"] - 1)


def _pairs(model: Linearised) -> Integers:
    return np.asarray(model.edges["lower"] * np.int64(model.nodes.size) + model.edges["upper"])


def _ends(model: Linearised, kept: Any) -> Indices:
    return np.stack([model.edges["lower"][kept], model.edges["upper"][kept]])


def _links(ends: Indices, node_at: Indices) -> tuple[Indices, Indices]:
    """The pivots at the two ends of each kept edge, and then of each of the hub's."""
    rank = np.argsort(node_at).astype(np.int32)
    hub = np.full(rank.size - 1, rank[-1])
    return np.append(rank[ends[0]], rank[:-1]), np.append(rank[ends[1]], hub)


def _minimum_degree(ends: Indices, size: int) -> Indices:
    """SciPy gives its ordering only with a factorisation, so this asks for one with no fill."""
    from scipy.sparse import csc_array, eye_array
    from scipy.sparse.linalg import spilu

    is_last = np.bincount(ends.ravel(), minlength=size) > _DENSE * size**0.5
    lower, upper = ends.compress(~(is_last[ends[0]] | is_last[ends[1]]), axis=1)
    links = csc_array((np.full(lower.size, 1e-9), (lower, upper)), shape=(size, size))
    rank = spilu(
        (links + eye_array(size)).tocsc(),
        drop_tol=0.5,
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    ).perm_c
    return np.lexsort((rank, is_last)).astype(np.int32)
