"""New numbers for a large sparse block's lines, under which neighbours lie close in memory."""

import numpy as np

from matperm._algorithms.scaling.padded import NO_SLOT, Padded
from matperm._kernels.arrays import Indices
from matperm._kernels.compile import hot_kernel
from matperm._kernels.containers import group_by
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import prefetch
from matperm._problem.blocks import entries_of
from matperm._runtime.parts import rows_of_part, sum_parts, threads_for
from matperm._runtime.work import SERIAL, Runner

# What a sweep or a chain keeps for this many columns fits in a core's own cache.
_CACHED_COLUMNS = 2048
# Rows that have more than this share of the columns in their span gain nothing.
_DENSE = 1 / 8
_SAMPLED_ROWS = 1000
_UNSEEN = -1
# This row of the search's room holds each column's new number.
_NEW_COL = 4
# An old entry is asked for this many places before it is copied.
_AHEAD = np.uint64(128)


def _count_real(padded: Padded) -> int:
    """The columns that are not spare."""
    return padded.n_cols - int(np.count_nonzero(padded.slots[padded.pool_start :] == NO_SLOT))


def mean_span(padded: Padded) -> float:
    """From a row's first column to its last, in a sample of the rows."""
    rows = np.arange(0, padded.n_rows, 1 + padded.n_rows // _SAMPLED_ROWS)
    lasts = padded.row_start[rows + 1] - 1
    # A row's spare column is its last, and says nothing of where its others lie.
    firsts = padded.row_start[rows]
    lasts -= (padded.cols[lasts] >= _count_real(padded)) & (lasts > firsts)
    return float(np.mean(padded.cols[lasts] - padded.cols[firsts]))


def renumbered(padded: Padded, runner: Runner = SERIAL) -> Padded:
    """In breadth-first order (Cuthill and McKee), unless the lines are close enough already.

    The pool stays the last row, and the spare columns stay the last columns.
    """
    if padded.n_cols < _CACHED_COLUMNS:
        return padded
    span = mean_span(padded)
    if span < _CACHED_COLUMNS or _DENSE * span < padded.pool_start / padded.n_rows:
        return padded
    by_col = group_by(padded.cols, padded.n_cols)
    stop_if_abandoned()
    arrays = "row_start", "rows", "cols", "logs", "slots", "best"
    new = padded._replace(**{name: np.empty_like(getattr(padded, name)) for name in arrays})
    room = np.full((5, padded.n_cols + 1), _UNSEEN, np.int32)
    _search(padded, by_col, _count_real(padded), new, room)
    del by_col
    sum_parts(_fill_part, new, (padded, room[_NEW_COL]), threads_for(new, runner))
    return new


@hot_kernel
def _search(
    old: Padded, by_col: tuple[Indices, Indices], n_real: int, new: Padded, room: Indices
) -> None:
    """Each column adds its entries to their rows in its turn, so those stay in ascending order.

    Those writes are scattered, so only the entries' old numbers are written, in the new slots.
    """
    (col_start, entries), pool = by_col, old.n_rows
    queue, is_queued, new_row, cursor = room[0], room[1], room[2], room[3]
    new.row_start[0], new.row_start[pool + 1] = 0, old.logs.size
    new_row[pool], cursor[pool] = pool, old.pool_start
    n_rows = n_queued = root = 0
    for turn in range(old.n_cols):
        if turn == n_queued:
            while is_queued[root] != _UNSEEN:
                root += 1
            queue[turn], is_queued[root], n_queued = root, True, n_queued + 1
        room[_NEW_COL, queue[turn]] = turn
        prefetch(entries, col_start[queue[min(turn + 2, n_queued - 1)]])
        for index in entries_of(col_start, queue[min(turn + 1, n_queued - 1)]):
            prefetch(old.rows, entries[index])
        for index in entries_of(col_start, queue[turn]):
            row = np.uint32(old.rows[np.uint32(entries[index])])
            if new_row[row] == _UNSEEN:
                start, stop = old.row_start[row], old.row_start[row + 1]
                new_row[row], cursor[row] = n_rows, new.row_start[n_rows]
                new.row_start[n_rows + 1], n_rows = cursor[row] + (stop - start), n_rows + 1
                for other in old.cols[start:stop]:
                    if is_queued[other] == _UNSEEN and other < n_real:
                        queue[n_queued], is_queued[other], n_queued = other, True, n_queued + 1
            new.slots[np.uint32(cursor[row])] = entries[index]
            cursor[row] += 1


@hot_kernel
def _fill_part(new: Padded, job: tuple[Padded, Indices], part: int) -> float:
    (old, new_col), (first, last) = job, rows_of_part(new, part)
    stop = np.uint64(max(new.row_start[last] - 1, 0))
    for row in range(first, last):
        for place in entries_of(new.row_start, row):
            entry, later = np.uint32(new.slots[place]), new.slots[min(place + _AHEAD, stop)]
            prefetch(old.cols, later)
            prefetch(old.logs, later)
            prefetch(old.slots, later)
            col = np.uint32(old.cols[entry])
            new.rows[place], new.cols[place] = row, new_col[col]
            new.logs[place], new.slots[place] = old.logs[entry], old.slots[entry]
            if old.best[col] == entry:
                new.best[new_col[col]] = place
    return 0.0
