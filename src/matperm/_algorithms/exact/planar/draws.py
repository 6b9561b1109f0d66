"""Draws by nested dissection (Wilson, 1997).

In each stage some rows take their columns one by one, by the marginals of what is left. A choice
changes the inverse by rank one, and only its entries among these rows and their columns are kept.
The rows are separators, so what is left falls apart, and one solve serves a row of every part.
Several draws at once are just more parts.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array

from matperm._algorithms.exact.planar.factors import Signed, Solution, with_factors
from matperm._kernels.arrays import Floats, Indices, Integers
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import FREE

# A part with no more rows than the first number is finished at once. A separator with more than the
# second takes several stages, which bounds the memory.
SMALL_PART, WIDEST = 12, 48
# A draw's probability may be off by this share.
_TOLERANCE = 1e-8


class Stage(NamedTuple):
    left: Integers  # The rows that have no column before it
    rows: Integers  # Those that get one, part by part
    rank: Integers  # For each of those: its place in its part's rows,
    part_stop: Integers  # where its part's rows end,
    start: Integers  # and where its entries start
    entries: Integers


class _Draws(NamedTuple):
    uniforms: Floats  # [draw, row]
    chosen: Integers  # [draw, row]: an entry
    is_free: NDArray[np.bool_]  # [draw, column]
    log_chances: Floats  # Of the choices so far


def stages_of(matrix: Signed) -> Iterator[Stage]:
    """A part's separator is the middle level of a breadth-first search from one of its ends."""
    n, left = matrix.size, np.arange(matrix.size)
    # The graph has the rows that are left, copies of one empty row, and from n on the columns.
    row_start = matrix.rows.searchsorted(np.arange(n + 2))
    indices = matrix.cols + n, row_start.astype(np.int32)
    pattern = csr_array((np.ones(matrix.cols.size), *indices), (n + 1, 2 * n))
    while left.size:
        stop_if_abandoned()
        graph = pattern[np.append(left, np.full(2 * n - left.size, n))]
        labels = csgraph.connected_components(graph, directed=False)[1][: left.size]
        _, ends, part, sizes = np.unique(labels, True, True, True)
        stops = sizes.cumsum()
        for _ in range(2):
            level = csgraph.dijkstra(graph, False, ends.astype(np.int32), min_only=True)
            order = np.lexsort((level[: left.size], part))
            ends = order[stops - 1]
        middle, part = level[order[stops - 1 - sizes // 2]], part[order]
        is_taken = (level[order] == middle[part]) | (sizes[part] <= SMALL_PART)
        taken, part = order[is_taken], part[is_taken]
        rank = np.arange(part.size) - part.searchsorted(part)
        taken, part, rank = (each[rank < WIDEST] for each in (taken, part, rank))
        rows = left[taken]
        lengths = row_start[rows + 1] - row_start[rows]
        start = np.append(0, lengths.cumsum())
        entries = np.arange(start[-1]) + (row_start[rows] - start[:-1]).repeat(lengths)
        yield Stage(left, rows, rank, part.searchsorted(part, "right"), start, entries)
        left = np.delete(left, taken)


def draw(solution: Solution, stages: Sequence[Stage], uniforms: Floats) -> Indices:
    """``[draw, row]``; all FREE if the chance of some draw's choices was not its probability."""
    matrix, shape = solution.matrix, uniforms.shape
    draws = _Draws(uniforms, np.zeros(shape, np.int64), np.ones(shape, bool), np.zeros(shape[0]))
    for stage in stages:
        stop_if_abandoned()
        products = _products(matrix, stage, draws.is_free)
        if products is None or not _choose(stage, matrix.cols, products, draws):
            return np.full(shape, FREE, np.int32)
    logs = np.log(np.abs(matrix.terms[draws.chosen])).sum(axis=1) - solution.log_determinant
    if np.abs(logs - draws.log_chances).max() > _TOLERANCE + solution.error:
        return np.full(shape, FREE, np.int32)
    return matrix.cols[draws.chosen]


def _products(matrix: Signed, stage: Stage, is_free: NDArray[np.bool_]) -> Floats | None:
    """``[draw, entry, rank]``: the entry, times the inverse at its column and its part's row."""
    size, row_place = len(is_free), np.full(matrix.size, FREE)
    row_place[stage.left] = np.arange(stage.left.size)
    col_place = is_free.cumsum().reshape(is_free.shape) - 1
    draws, entries = np.nonzero(is_free[:, matrix.cols] & (row_place[matrix.rows] != FREE))
    rows = draws * stage.left.size + row_place[matrix.rows[entries]]
    cols = col_place[draws, matrix.cols[entries]]
    remaining = Signed(
        size * stage.left.size, rows.astype(np.int32), cols.astype(np.int32), matrix.terms[entries]
    )
    units = np.zeros((stage.rank.max() + 1, size, stage.left.size))
    units[stage.rank, :, row_place[stage.rows]] = 1.0
    inverse = with_factors(remaining, lambda lu: lu.solve(units.reshape(len(units), -1).T))
    if inverse is None:
        return None
    wanted: NDArray[Any] = inverse[col_place[:, matrix.cols[stage.entries]]]
    return np.ascontiguousarray(wanted * matrix.terms[stage.entries, None])


@hot
def _pick(stage: Stage, cols: Indices, products: Floats, draws: _Draws, at: tuple[int, int]) -> int:
    """A place in the stage's entries for one draw and row, or FREE if none has any chance."""
    index, turn = at
    rank, picked, total, uniform = (
        stage.rank[turn],
        FREE,
        0.0,
        draws.uniforms[index, stage.rows[turn]],
    )
    for place in range(stage.start[turn], stage.start[turn + 1]):
        if draws.is_free[index, cols[stage.entries[place]]] and products[index, place, rank] > 0:
            total += products[index, place, rank]
        else:
            products[index, place, rank] = 0.0
    if not 0 < total < np.inf:
        return FREE
    target = uniform * total
    for place in range(stage.start[turn], stage.start[turn + 1]):
        if target >= 0 and products[index, place, rank] > 0:
            picked, target = place, target - products[index, place, rank]
    draws.log_chances[index] += math.log(products[index, picked, rank] / total)
    return picked


@hot_kernel
def _choose(stage: Stage, cols: Indices, products: Floats, draws: _Draws) -> bool:
    for index in range(products.shape[0]):
        for turn in range(stage.rows.size):
            picked = _pick(stage, cols, products, draws, (index, turn))
            if picked == FREE:
                return False
            entry, rank, stop = stage.entries[picked], stage.rank[turn], stage.part_stop[turn]
            draws.chosen[index, stage.rows[turn]], draws.is_free[index, cols[entry]] = entry, False
            for place in range(stage.start[turn + 1], stage.start[stop]):
                factor = products[index, place, rank] / products[index, picked, rank]
                for later in range(rank + 1, rank + stop - turn):
                    products[index, place, later] -= factor * products[index, picked, later]
    return True
