"""The entries of a sparse matrix's inverse that are the gradient of its log determinant.

The recurrence of Takahashi, Erisman and Tinney finds the inverse on the pattern of the factors,
from the last pivot to the first. Here it runs as a multifrontal factorisation in reverse: each
supernode completes a dense front, and hands each of its children the part that the child needs.
SciPy omits entries of the factors that cancel to 0, so the fronts come from a symbolic Cholesky
factorisation of the permuted pattern and its transpose.
"""

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.elimination_tree import Lists, Tree, grouped, tree_of
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.lanes import WIDTH, broadcast, load, store, total
from matperm._problem.blocks import FEWEST_SLOTS_FOR_LONG_STEPS
from matperm._runtime.detached import detached

if TYPE_CHECKING:
    from scipy.sparse.linalg import SuperLU


class _Factor(NamedTuple):
    """The columns of L, or the rows of U."""

    pattern: Lists
    terms: Floats


class _Wanted(NamedTuple):
    rows: Indices
    cols: Indices
    by_pivot: Lists  # The entries, by the earlier of their two pivots
    inverse: Floats


class _Workspace(NamedTuple):
    front: Floats
    stack: Floats
    place: Indices  # Each pivot's position in the current front
    column: Floats
    row: Floats


def selected_inverse(
    factors: "SuperLU[np.float64]", rows: NDArray[Any], cols: NDArray[Any]
) -> Floats:
    """Return ``inv(A)[cols, rows]``, where ``factors`` is ``splu(A)``.

    ``rows`` and ``cols`` must list every nonzero of ``A``, in any order. They may list other places
    too, and may repeat. Pivots on the diagonal of a symmetric pattern make the smallest fronts.
    """
    task = functools.partial(_selected_inverse, factors, rows, cols)
    return detached(task) if factors.nnz >= FEWEST_SLOTS_FOR_LONG_STEPS else task()


def _selected_inverse(
    factors: "SuperLU[np.float64]", rows: NDArray[Any], cols: NDArray[Any]
) -> Floats:
    size = factors.shape[0]
    rows, cols = factors.perm_r[rows].astype(np.int32), factors.perm_c[cols].astype(np.int32)
    tree = tree_of(rows, cols, size)
    borders = np.diff(tree.border.start)
    widest = int((np.diff(tree.first) + borders).max()) + WIDTH
    space = _Workspace(
        np.empty(widest**2),
        np.empty((tree.offset + borders**2).max()),
        np.zeros(size, np.int32),
        np.empty(widest),
        np.empty(widest),
    )
    lower, upper = (
        _Factor(Lists(part.indptr.astype(np.int64), part.indices.astype(np.int32)), part.data)
        for part in (factors.L, factors.U.tocsr())
    )
    wanted = _Wanted(rows, cols, grouped(np.minimum(rows, cols), size), np.empty(rows.size))
    _invert(tree, lower, upper, wanted, space)
    return wanted.inverse


@hot_kernel
def _invert(tree: Tree, lower: _Factor, upper: _Factor, wanted: _Wanted, space: _Workspace) -> None:
    front, place = space.front, space.place
    for step in range(tree.order.size):
        node = tree.order[step]
        first, stop = tree.first[node], tree.first[node + 1]
        border = tree.border.items[tree.border.start[node] : tree.border.start[node + 1]]
        # Each line ends in WIDTH zeros, since masked stores are slow on some processors.
        n_own, width = stop - first, stop - first + border.size + WIDTH
        for pivot in range(first, stop):
            place[pivot] = pivot - first
        for row in range(border.size):
            place[border[row]] = n_own + row
            waiting = space.stack[tree.offset[node] + row * border.size :]
            line = front[(n_own + row) * width + n_own :]
            for col in range(border.size):
                line[col] = waiting[col]
            store(broadcast(0.0), line, border.size)
        for pivot in range(stop - 1, first - 1, -1):
            _scatter(lower, pivot, place, space.column[:width])
            _scatter(upper, pivot, place, space.row[:width])
            _extend(space, pivot - first, width)
        for index in range(wanted.by_pivot.start[first], wanted.by_pivot.start[stop]):
            entry = wanted.by_pivot.items[index]
            row, col = place[wanted.cols[entry]], place[wanted.rows[entry]]
            wanted.inverse[entry] = front[row * width + col]
        for index in range(tree.children.start[node], tree.children.start[node + 1]):
            _hand_down(tree, tree.children.items[index], space, width)


@hot
def _scatter(factor: _Factor, pivot: int, place: Indices, line: Floats) -> None:
    for index in range(line.size):
        line[index] = 0.0
    for index in range(factor.pattern.start[pivot], factor.pattern.start[pivot + 1]):
        line[place[factor.pattern.items[index]]] = factor.terms[index]


@hot
def _extend(space: _Workspace, pivot: int, width: int) -> None:
    """Add a pivot's row and column to the inverse, which is known on the rest of the front."""
    column, row, new = space.column, space.row, space.front[pivot * width :]
    scale, diagonal = -1 / row[pivot], -1.0
    for col in range(pivot + 1, width):
        new[col] = 0.0
    for known in range(pivot + 1, width - WIDTH):
        line, factor, product = space.front[known * width :], scale * row[known], broadcast(0.0)
        for col in range(pivot + 1, width - WIDTH, WIDTH):
            inverse = load(line, col)
            product += inverse * load(column, col)
            store(load(new, col) + factor * inverse, new, col)
        line[pivot] = -total(product)
        diagonal += row[known] * line[pivot]
    new[pivot] = scale * diagonal


@hot
def _hand_down(tree: Tree, child: int, space: _Workspace, width: int) -> None:
    border = tree.border.items[tree.border.start[child] : tree.border.start[child + 1]]
    for row in range(border.size):
        line = space.front[space.place[border[row]] * width :]
        waiting = space.stack[tree.offset[child] + row * border.size :]
        for col in range(border.size):
            waiting[col] = line[np.uint32(space.place[np.uint32(border[col])])]
