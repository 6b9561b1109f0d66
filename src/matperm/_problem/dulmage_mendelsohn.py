"""The Dulmage–Mendelsohn decomposition of one member of a stack.

Take any perfect matching, and link each row to the rows that hold its other columns. An entry lies
in some assignment exactly when it stays inside a strongly connected component of that graph. So the
components are independent blocks, and the entries between them can be dropped.
"""

from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Indices, Integers, Records
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.containers import NO_PARENT, filled, root_of
from matperm._kernels.lanes import prefetch
from matperm._problem.bit_patterns import MOST_ROWS, label_by_bits
from matperm._problem.blocks import (
    FREE,
    Block,
    Blocks,
    block_at,
    count_finite,
    entries_of,
    is_partial,
    slot_range,
    square_up,
)
from matperm._problem.matching import match_rows

# The block number of a line that has the same partner, or none, in every assignment.
_FORCED = -1
# On its way back, a search asks for memory this many steps before it needs it.
_AHEAD = 4


class _Member(NamedTuple):
    """A copy of one member's arrays, so that its blocks can be written over them."""

    row_start: Indices
    cols: Indices
    logs: Floats
    positions: Indices
    block_of: Indices  # Each line's block: the rows first, and then the columns
    local: Indices  # Each line's number within its block


class Room(NamedTuple):
    """Memory that serves member after member. Allocations would triple a small one's time."""

    group: Indices  # By line: rows, then columns
    choices: Indices  # By group
    spare: Indices  # Four more such arrays, for each step's own use
    by_slot: Indices  # Two arrays
    logs: Floats
    words: Integers


@jitable
def new_room(n_slots: int, n_lines: int) -> Room:
    by_line, by_slot = np.empty((6, n_lines + 1), np.int32), np.empty((2, n_slots), np.int32)
    words = np.empty(3 * MOST_ROWS, np.int64)
    return Room(by_line[0], by_line[1], by_line[2:], by_slot, np.empty(n_slots), words)


@kernel
def _strong_components(
    row_start: Indices, cols: Indices, owner: Indices, label: Indices, abandoned: Indices
) -> None:
    """Label the columns of a matched square matrix by Tarjan's method; a label is one of them.

    An entry lies in some assignment exactly when its column and its row's own column share a label.
    """
    size = owner.size
    mark, unlabelled = filled(size, FREE), filled(size, 0)
    # A step of the search waits for memory, so what it needs of a column is put side by side.
    entries, path = np.empty((size, 2), np.int32), np.empty((size, 4), np.int32)
    for held, row in enumerate(owner):
        entries[held, 0], entries[held, 1] = row_start[row], row_start[row + 1]
    n_unlabelled = entry = stop = arrival = low = np.int64(0)
    for root in range(size):
        depth, col = 0, np.int64(root)
        while mark[root] != size and not abandoned[0]:
            if col != FREE:
                # A column's mark is its place among the unlabelled.
                arrival = low = np.int64(n_unlabelled)
                entry, stop = np.int64(entries[col, 0]), np.int64(entries[col, 1])
                mark[col], unlabelled[arrival] = arrival, col
                n_unlabelled += 1
            elif depth >= 2 * _AHEAD:
                prefetch(cols, path[depth - 2 * _AHEAD, 0])
                prefetch(mark, cols[path[depth - _AHEAD, 0]])
            while entry < stop:
                reached = mark[np.uint32(cols[np.uint32(entry)])]
                if reached == FREE:
                    break
                low, entry = min(low, reached), entry + 1
            if entry < stop:
                path[depth, 0], path[depth, 1] = entry, stop
                path[depth, 2], path[depth, 3] = arrival, low
                depth, col = depth + 1, np.int64(cols[entry])
                continue
            if low == arrival:
                for place in range(arrival, n_unlabelled):
                    # A finished column gets the highest mark, so that it lowers no other's.
                    label[unlabelled[place]], mark[unlabelled[place]] = unlabelled[arrival], size
                n_unlabelled = arrival
            depth, col = max(depth - 1, 0), np.int64(FREE)
            entry, stop = np.int64(path[depth, 0] + 1), np.int64(path[depth, 1])
            arrival, low = np.int64(path[depth, 2]), min(low, path[depth, 3])


@hot_kernel
def decompose(
    blocks: Blocks, index: int, keep_diagonal: bool, room: Room, abandoned: Indices
) -> int:
    """Replace the last span, a whole member, by its blocks; return how many there are."""
    block = block_at(blocks, index)
    size = block.row_unmatched.size + block.col_unmatched.size
    group, choices = room.group[:size], room.choices[:size]
    if count_finite(block.row_unmatched) + count_finite(block.col_unmatched) == size:
        _group_connected(block, group)
    elif not _group_strongly_connected(block, group, room, abandoned):
        blocks.members[blocks.spans[index]["member"]]["feasible"] = False
        return 0
    if _is_one_group(group) and block.logs.size > 1:
        return 1
    _drop_unusable_entries(block, group, choices)
    if keep_diagonal:
        _merge_along_diagonal(group, choices, room.spare[0][:size])
    return _pack(blocks, index, group, choices, room)


@hot
def _group_connected(block: Block, group: Indices) -> None:
    """If every line is optional then every entry is usable, and no matching is needed."""
    n_rows = block.row_unmatched.size
    _fill(group, NO_PARENT)
    for row in range(n_rows):
        root = row
        for entry in entries_of(block.row_start, row):
            other = root_of(group, n_rows + block.cols[entry])
            if other != root:
                # The earlier line stays the root, so the next loop can label in one step.
                group[max(root, other)] = min(root, other)
                root = min(root, other)
    for line in range(group.size):
        group[line] = line if group[line] == NO_PARENT else group[group[line]]


@hot
def _fill(values: Indices, value: int) -> None:
    for index in range(values.size):
        values[index] = value


@hot_kernel
def _label(
    square: Block, owner: Indices, label: Indices, words: Integers, abandoned: Indices
) -> bool:
    """Find an assignment, and label the columns' components. Return False if there is none."""
    if owner.size <= MOST_ROWS:
        return label_by_bits(square, owner, label, words)
    _fill(owner, FREE)
    if match_rows(square.row_start, square.cols, owner, abandoned):
        return False
    _strong_components(square.row_start, square.cols, owner, label, abandoned)
    return True


@kernel
def _label_mirrored(
    block: Block, owner: Indices, label: Indices, words: Integers, abandoned: Indices
) -> bool:
    return _label(square_up(block), owner, label, words, abandoned)


@hot
def _group_strongly_connected(block: Block, group: Indices, room: Room, abandoned: Indices) -> bool:
    """Also forbid the unmatched weights that no assignment uses. Return False if there is none."""
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    size = n_rows + n_cols if is_partial(block) else n_rows
    owner, of_row, of_col = room.spare[0][:size], room.spare[1], room.spare[2]
    if is_partial(block):
        is_feasible = _label_mirrored(block, owner, of_col, room.words, abandoned)
    else:
        is_feasible = _label(block, owner, of_col, room.words, abandoned)
    if not is_feasible or abandoned[0]:
        return False
    for col in range(size):
        of_row[owner[col]] = of_col[col]
    for row in range(n_rows):
        group[row] = of_row[row]
        if size > n_rows and of_row[row] != of_col[n_cols + row]:
            block.row_unmatched[row] = -np.inf
    for col in range(n_cols):
        group[n_rows + col] = of_col[col]
        if size > n_rows and of_row[n_rows + col] != of_col[col]:
            block.col_unmatched[col] = -np.inf
    return True


@hot
def _is_one_group(group: Indices) -> bool:
    strays = 0
    for line in range(group.size):
        strays += group[line] != group[0]
    return strays == 0


@hot
def _drop_unusable_entries(block: Block, group: Indices, choices: Indices) -> None:
    """Forbid the entries between groups, and count each group's choices beyond one for each row."""
    n_rows = block.row_unmatched.size
    _fill(choices, 0)
    for row in range(n_rows):
        usable = int(block.row_unmatched[row] > -np.inf)
        for entry in entries_of(block.row_start, row):
            is_usable = group[np.uint32(n_rows + block.cols[entry])] == group[row]
            block.logs[entry] = block.logs[entry] if is_usable else -np.inf
            usable += is_usable
        choices[group[row]] += usable - 1


@hot
def _merge_along_diagonal(group: Indices, choices: Indices, parent: Indices) -> None:
    """Join groups until row i and column i are in the same one."""
    n_rows = group.size // 2
    _fill(parent, NO_PARENT)
    for row in range(n_rows):
        first, second = root_of(parent, group[row]), root_of(parent, group[n_rows + row])
        if first != second:
            parent[second] = first
            choices[first] += choices[second]
    for line in range(group.size):
        group[line] = root_of(parent, group[line])


@hot
def _pack(blocks: Blocks, index: int, group: Indices, choices: Indices, room: Room) -> int:
    """Sort the member's slots by block, with the forced ones last. Lines keep their order."""
    span, (first, last) = blocks.spans[index], slot_range(blocks, index)
    spare, by_slot, size = room.spare, room.by_slot, group.size
    row_start, number = spare[0][: span["n_rows"] + 1], spare[1][:size]
    source = _Member(row_start, by_slot[0], room.logs, by_slot[1], spare[2][:size], spare[3])
    for row in range(row_start.size):
        row_start[row] = blocks.row_start[span["row"] + row]
    cols, logs, positions = blocks.cols[first:], blocks.logs[first:], blocks.positions[first:]
    for slot in range(last - first):
        source.cols[slot], source.logs[slot] = cols[slot], logs[slot]
        source.positions[slot] = positions[slot]
    _fill(number, _FORCED)
    record, spans = blocks.members[span["member"]], blocks.spans[index:]
    count = _measure_blocks(source, group, choices, number, spans)
    row = span["row"]
    for span in spans[:count]:
        span["slot"], span["row"], blocks.row_start[row] = first, row, 0
        first += span["n_entries"] + span["n_rows"] + span["n_cols"]
        row += span["n_rows"] + 1
    record["forced_start"] = first
    record["forced_stop"] = _move_slots(source, blocks, spans, first)
    return count


@hot
def _measure_blocks(
    source: _Member, group_of: Indices, choices: Indices, number: Indices, spans: Records
) -> int:
    """Turn groups into block numbers, size the spans, and number each line within its block."""
    n_rows, member, count = source.row_start.size - 1, spans[0]["member"], 0
    for line in range(source.block_of.size):
        group = group_of[line]
        if choices[group] > 0 and number[group] == _FORCED:
            number[group], span = count, spans[count]
            span["member"], span["n_entries"], span["n_rows"], span["n_cols"] = member, 0, 0, 0
            count += 1
        source.block_of[line] = number[group]
        if number[group] == _FORCED:
            continue
        span = spans[number[group]]
        if line < n_rows:
            source.local[line] = span["n_rows"]
            span["n_rows"] += 1
            for entry in entries_of(source.row_start, line):
                span["n_entries"] += source.logs[entry] > -np.inf
        else:
            source.local[line] = span["n_cols"]
            span["n_cols"] += 1
    return count


@hot
def _move_slots(source: _Member, blocks: Blocks, spans: Records, forced: int) -> int:
    """Write forced slots from ``forced`` on, and return where they end."""
    n_rows = source.row_start.size - 1
    for line in range(source.block_of.size):
        is_row, line_slot = line < n_rows, source.row_start[n_rows] + line
        if source.block_of[line] == _FORCED:
            if is_row:
                forced = _move_row(source, line, blocks, forced)
            if source.logs[line_slot] > -np.inf:
                _move(source, line_slot, blocks, forced)
                forced += 1
            continue
        span, local = spans[source.block_of[line]], source.local[line]
        if is_row:
            slot = span["slot"] + blocks.row_start[span["row"] + local]
            slot = _move_row(source, line, blocks, slot)
            blocks.row_start[span["row"] + local + 1] = slot - span["slot"]
        lines_slot = span["slot"] + span["n_entries"] + (0 if is_row else span["n_rows"])
        _move(source, line_slot, blocks, lines_slot + local)
    return forced


@hot
def _move_row(source: _Member, row: int, blocks: Blocks, slot: int) -> int:
    """Write a row's usable entries from ``slot`` on, and return where they end."""
    local_col = source.local[source.row_start.size - 1 :]
    for entry in range(source.row_start[row], source.row_start[row + 1]):
        if source.logs[entry] > -np.inf:
            blocks.cols[slot] = local_col[source.cols[entry]]
            _move(source, entry, blocks, slot)
            slot += 1
    return slot


@hot
def _move(source: _Member, old_slot: int, blocks: Blocks, slot: int) -> None:
    blocks.logs[slot], blocks.positions[slot] = source.logs[old_slot], source.positions[old_slot]
