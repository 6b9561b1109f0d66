"""Rewrite one member as its independent blocks, without the entries that no assignment uses."""

from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Indices, Records
from matperm._kernels.compile import helper, hot, inlined
from matperm._problem.blocks import Block, Blocks, block_at, slot_range
from matperm._problem.square import filled, square_up
from matperm._problem.structure import FREE, match_rows, strong_components

# The block number of a line that has the same fate in every assignment.
_FORCED = -1


@helper
def regroup(blocks: Blocks, index: int, keep_diagonal: bool) -> int:
    """Replace the last span, a whole member, by its blocks; return how many there are."""
    block = block_at(blocks, index)
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    square = square_up(block)
    size = square.row_start.size - 1
    owner = filled(size, FREE)
    if match_rows(square.row_start, square.cols, owner):
        blocks.members[blocks.spans[index]["member"]]["feasible"] = False
        return 0
    label = strong_components(square.row_start, square.cols, owner)
    group = filled(n_rows + n_cols, 0)  # Rows, then columns
    for row in range(n_rows):
        group[row] = label[row]
        if size > n_rows and label[row] != label[owner[n_cols + row]]:
            block.row_unmatched[row] = -np.inf
    for col in range(n_cols):
        group[n_rows + col] = label[owner[col]]
        if size > n_rows and label[n_rows + col] != label[owner[col]]:
            block.col_unmatched[col] = -np.inf
    choices = filled(size, 0)
    if _is_one_group(group) and block.logs.size > 1:
        return 1
    _drop_unusable_entries(block, group, choices)
    if keep_diagonal:
        _merge_along_diagonal(group, choices)
    return _pack(blocks, index, group, choices)


@hot
def _is_one_group(group: Indices) -> bool:
    strays = 0
    for line in range(group.size):
        strays += group[line] != group[0]
    return strays == 0


@hot
def _drop_unusable_entries(block: Block, group: Indices, choices: Indices) -> None:
    """Also count, for each group, how many more choices its rows have than they need."""
    n_rows = block.row_unmatched.size
    for row in range(n_rows):
        usable = int(block.row_unmatched[row] > -np.inf)
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            if group[n_rows + block.cols[entry]] == group[row]:
                usable += 1
            else:
                block.logs[entry] = -np.inf
        choices[group[row]] += usable - 1


@hot
def root_of(parent: Indices, group: int) -> int:
    while parent[group] != FREE:
        if parent[parent[group]] != FREE:
            parent[group] = parent[parent[group]]
        group = parent[group]
    return group


@inlined
def _merge_along_diagonal(group: Indices, choices: Indices) -> None:
    n_rows = group.size // 2
    parent = filled(choices.size, FREE)
    for row in range(n_rows):
        first, second = root_of(parent, group[row]), root_of(parent, group[n_rows + row])
        if first != second:
            parent[second] = first
            choices[first] += choices[second]
    for line in range(group.size):
        group[line] = root_of(parent, group[line])


class _Member(NamedTuple):
    """A copy of one member's arrays, so that its blocks can be written over them."""

    row_start: Indices
    cols: Indices
    logs: Floats
    positions: Indices
    block_of: Indices  # By line: rows, then columns
    local: Indices  # By line: its number within its block


@inlined
def _pack(blocks: Blocks, index: int, group: Indices, choices: Indices) -> int:
    """Sort the member's slots by block, with the forced ones last. Lines keep their order."""
    span, (first, last) = blocks.spans[index], slot_range(blocks, index)
    source = _Member(
        blocks.row_start[span["row"] : span["row"] + span["n_rows"] + 1].copy(),
        blocks.cols[first:last].copy(),
        blocks.logs[first:last].copy(),
        blocks.positions[first:last].copy(),
        group,
        filled(group.size, 0),
    )
    record, spans = blocks.members[span["member"]], blocks.spans[index:]
    count = _measure_blocks(source, choices, filled(choices.size, _FORCED), spans)
    row = span["row"]
    for span in spans[:count]:
        span["slot"], span["row"], blocks.row_start[row] = first, row, 0
        first += span["n_entries"] + span["n_rows"] + span["n_cols"]
        row += span["n_rows"] + 1
    record["forced_start"] = first
    record["forced_stop"] = _move_slots(source, blocks, spans, first)
    return count


@hot
def _measure_blocks(source: _Member, choices: Indices, number: Indices, spans: Records) -> int:
    """Turn groups into block numbers, size the spans, and number each line within its block."""
    n_rows, member, count = source.row_start.size - 1, spans[0]["member"], 0
    for line in range(source.block_of.size):
        group = source.block_of[line]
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
            for entry in range(source.row_start[line], source.row_start[line + 1]):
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
    """Write its usable entries from ``slot`` on, and return where they end."""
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
