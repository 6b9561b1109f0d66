"""Draws by nested dissection (Wilson, 1997), on the fronts of one factorisation.

A node's *front* is a dense matrix of its own rows and its children's spare ones. From the leaves
up, the columns that close at a node are eliminated, and what is left are its spare rows. No choice
above the node changes that work, since it can only take away open columns.

A draw goes from the root down. A front, less the columns taken, is square, and its inverse gives
the marginals of the node's own rows. They choose in turn, and each changes the inverse by rank one.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.exact.dense import aligned, padded
from matperm._algorithms.exact.planar.dissection import Dissection, front_sizes
from matperm._algorithms.exact.planar.factors import Solution, Triplets
from matperm._kernels.arrays import Floats, Indices, Integers
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.interrupts import watching_flag
from matperm._kernels.lanes import WIDTH, broadcast, load, store
from matperm._problem.blocks import FREE

# A draw's probability may be off by this share.
_TOLERANCE = 1e-8
_TAKEN = -1


class Fronts(NamedTuple):
    matrix: Triplets
    tree: Dissection
    # Each node's columns: those that close, the others that its own rows touch, and the rest.
    cols: Indices
    col_start: Integers  # By node, like the next two
    n_touched: Integers
    spare_start: Integers
    spare: Floats  # For each node, [spare row, open column]


class _Room(NamedTuple):
    front: Floats
    place: Indices  # Each column's in the front, unless it is taken
    chosen: Indices  # Each row's entry
    abandoned: Indices


def _new_room(tree: Dissection, abandoned: Indices) -> _Room:
    own, rows, cols = front_sizes(tree)
    front = aligned(int((rows * (cols + own + 2 * WIDTH)).max()))
    return _Room(front, np.zeros_like(tree.order), np.zeros_like(tree.order), abandoned)


def fronts_of(matrix: Triplets, tree: Dissection) -> Fronts | None:
    """None if rounding has made the matrix singular."""
    sizes = front_sizes(tree)[2], tree.nodes["n_spare"] * tree.nodes["n_open"]
    col_start, spare_start = (np.append(0, size.cumsum()) for size in sizes)
    cols, n_touched = np.empty(col_start[-1], np.int32), np.empty_like(col_start)
    fronts = Fronts(
        matrix, tree, cols, col_start, n_touched, spare_start, np.empty(spare_start[-1])
    )
    is_regular = watching_flag(True, lambda flag: _factorise(fronts, _new_room(tree, flag)))
    return fronts if is_regular else None


def draw(solution: Solution, fronts: Fronts, uniforms: Floats) -> Indices:
    """``[draw, row]``; all FREE if rounding has changed the chance of some draw."""
    matrix, chosen = fronts.matrix, np.zeros(uniforms.shape, np.int32)
    chances = np.empty(len(uniforms))
    watching_flag(
        True, lambda flag: _draw(fronts, _new_room(fronts.tree, flag), uniforms, chosen, chances)
    )
    with np.errstate(all="ignore"):
        logs = np.log(np.abs(matrix.terms[chosen])).sum(axis=1) - solution.log_determinant
        is_right = np.abs(logs - chances).max() <= _TOLERANCE + solution.error
    return matrix.cols[chosen] if is_right else np.full(uniforms.shape, FREE, np.int32)


@hot_kernel
def _factorise(fronts: Fronts, room: _Room) -> bool:
    for index in range(fronts.tree.nodes.size - 1, -1, -1):
        node = fronts.tree.nodes[index]
        closed, n_open, n_spare = node["n_closed"], node["n_open"], node["n_spare"]
        shape = closed + n_spare, padded(closed + n_open)
        _list_columns(fronts, index, room.place)
        _assemble(fronts, index, room, shape)
        if not _eliminate(room, shape, closed):
            return False
        for row in range(n_spare):
            spare = fronts.spare[fronts.spare_start[index] + row * n_open :]
            for col in range(n_open):
                spare[col] = room.front[(closed + row) * shape[1] + closed + col]
    return True


@hot
def _open(fronts: Fronts, index: int) -> slice:
    """Where a node's open columns are listed."""
    stop = fronts.col_start[index + 1]
    return slice(stop - fronts.tree.nodes[index]["n_open"], stop)


@hot
def _list(cols: Indices, count: int, place: Indices, col: int) -> int:
    """Add a column to the first ``count``, unless it is among them. Return how many there are."""
    if place[col] < count and cols[place[col]] == col:
        return count
    cols[count], place[col] = col, count
    return count + 1


@hot
def _list_columns(fronts: Fronts, index: int, place: Indices) -> None:
    nodes, order, closer, row_start = fronts.tree
    node, cols, count = nodes[index], fronts.cols[fronts.col_start[index] :], 0
    for turn in range(2):  # The first turn lists only those that close.
        for row in order[node["own_start"] : node["own_stop"]]:
            for col in fronts.matrix.cols[row_start[row] : row_start[row + 1]]:
                if turn or closer[col] == index:
                    count = _list(cols, count, place, col)
    fronts.n_touched[index] = count
    for child in range(node["first_child"], node["past_child"]):
        for col in fronts.cols[_open(fronts, child)]:
            count = _list(cols, count, place, col)


@hot_kernel
def _assemble(fronts: Fronts, index: int, room: _Room, shape: tuple[int, int]) -> None:
    """Its own rows come last."""
    nodes, order, _, row_start = fronts.tree
    node, front, place, width, at = nodes[index], room.front, room.place, shape[1], 0
    for start in range(0, shape[0] * width, WIDTH):
        store(broadcast(0.0), front, start)
    for child in range(node["first_child"], node["past_child"]):
        cols, spare = fronts.cols[_open(fronts, child)], fronts.spare[fronts.spare_start[child] :]
        n_spare = nodes[child]["n_spare"]
        for k in range(cols.size):
            target = at + place[cols[k]]
            for row in range(n_spare if place[cols[k]] != _TAKEN else 0):
                front[np.uint64(target + row * width)] = spare[np.uint64(row * cols.size + k)]
        at += n_spare * width
    for row in order[node["own_start"] : node["own_stop"]]:
        for entry in range(row_start[row], row_start[row + 1]):
            if place[fronts.matrix.cols[entry]] != _TAKEN:
                front[at + place[fronts.matrix.cols[entry]]] = fronts.matrix.terms[entry]
        at += width


@hot
def _clear(
    front: Floats, width: int, pivot: tuple[int, int], rows: tuple[int, int], first: int
) -> None:
    """From each of these rows, take the multiple of the pivot's that clears the pivot's column.

    Only the vectors from column ``first`` on are written.
    """
    source, col = pivot[0] * width, pivot[1]
    inverse = 1 / front[source + col]
    for row in range(rows[0] * width, rows[1] * width, width):
        factor = inverse * front[np.uint64(row + col)]
        if factor != 0 and row != source:
            for at in range(first - first % WIDTH, width, WIDTH):
                store(load(front, row + at) - load(front, source + at) * factor, front, row + at)


@hot_kernel
def _eliminate(room: _Room, shape: tuple[int, int], n_pivots: int) -> bool:
    """Clear the first columns below the diagonal, with partial pivoting. False if one is 0."""
    front, (n_rows, width) = room.front, shape
    for col in range(n_pivots):
        best, largest, own = 0, 0.0, col * width
        for row in range(own, n_rows * width, width):
            size = abs(front[np.uint64(row + col)])
            best, largest = (row, size) if size > largest else (best, largest)
        if room.abandoned[0] or not largest:
            return False
        for at in range(col - col % WIDTH, width, WIDTH):
            upper, lower = load(front, own + at), load(front, best + at)
            store(upper, front, best + at)
            store(lower, front, own + at)
        _clear(front, width, (col, col), (col + 1, n_rows), col + 1)
    return True


@hot_kernel
def _draw(
    fronts: Fronts, room: _Room, uniforms: Floats, chosen: Indices, log_chances: Floats
) -> None:
    for index in range(len(uniforms)):
        log_chances[index] = 0.0
        for col in range(room.place.size):
            room.place[col] = 0
        for node in range(fronts.tree.nodes.size):
            log_chances[index] += _choose(fronts, node, room, uniforms[index])
        for row in range(room.chosen.size):
            chosen[index, row] = room.chosen[row]


@hot
def _place_free(fronts: Fronts, index: int, place: Indices) -> tuple[int, int]:
    """Return how many columns the node's own rows do not touch, which come first, and all."""
    first, count, n_untouched = fronts.col_start[index], 0, 0
    for k in range(fronts.col_start[index + 1] - 1, first - 1, -1):
        if place[fronts.cols[k]] != _TAKEN:
            place[fronts.cols[k]], count = count, count + 1
            n_untouched += k - first >= fronts.n_touched[index]
    return n_untouched, count


@hot
def _choose(fronts: Fronts, index: int, room: _Room, uniforms: Floats) -> float:
    """Give a node's own rows their columns. Return the log of that chance, or NaN if it fails."""
    node, front, place = fronts.tree.nodes[index], room.front, room.place
    own = fronts.tree.order[node["own_start"] : node["own_stop"]]
    first, size = _place_free(fronts, index, place)
    # The inverse's columns for the own rows are solved for beside the front.
    beside, width, log_chance = padded(size), padded(size) + padded(own.size), 0.0
    if size != node["n_closed"] + node["n_spare"]:
        return math.nan
    _assemble(fronts, index, room, (size, width))
    for turn in range(own.size):
        front[(size - own.size + turn) * width + beside + turn] = 1.0
    if not _eliminate(room, (size, width), size):
        return math.nan
    # Back substitution stops at the columns that no own row can take.
    for col in range(size - 1, first - 1, -1):
        _clear(front, width, (col, col), (first, col * (not room.abandoned[0])), beside)
        for at in range(col * width + beside, (col + 1) * width, WIDTH):
            store(load(front, at) / front[col * width + col], front, at)
    for turn in range(own.size):
        chance = _pick(fronts, own[turn], room, (width, beside + turn), uniforms[own[turn]])
        if room.abandoned[0] or not 0 < chance <= 1:
            return math.nan
        col, log_chance = fronts.matrix.cols[room.chosen[own[turn]]], log_chance + math.log(chance)
        _clear(front, width, (place[col], beside + turn), (first, size), beside + turn + 1)
        # With this row of zeros, the later choices pass over the column.
        for at in range(place[col] * width + beside, (place[col] + 1) * width, WIDTH):
            store(broadcast(0.0), front, at)
        place[col] = _TAKEN
    return log_chance


@hot
def _marginal(fronts: Fronts, entry: int, room: _Room, inverse: tuple[int, int]) -> float:
    """``inverse`` is the front's width, and where it has the inverse's column for this row."""
    place = room.place[fronts.matrix.cols[entry]]
    if place == _TAKEN:
        return 0.0
    return float(max(fronts.matrix.terms[entry] * room.front[place * inverse[0] + inverse[1]], 0.0))


@hot
def _pick(fronts: Fronts, row: int, room: _Room, inverse: tuple[int, int], uniform: float) -> float:
    """Choose the row's entry, and return its chance."""
    start, stop = fronts.tree.row_start[row], fronts.tree.row_start[row + 1]
    total = picked = 0.0
    for entry in range(start, stop):
        total += _marginal(fronts, entry, room, inverse)
    target = uniform * total
    for entry in range(start, stop):
        marginal = _marginal(fronts, entry, room, inverse)
        if target >= 0 and marginal > 0:
            room.chosen[row], picked, target = entry, marginal, target - marginal
    return picked / total if picked else 0.0
