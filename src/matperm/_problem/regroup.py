"""Rewrite one member as its independent blocks, without the entries that no assignment uses."""

import numpy as np

from matperm._problem.blocks import Block, Blocks, block_at, slot_range
from matperm._problem.square import filled, square_up
from matperm._problem.structure import FREE, match_rows, strong_components
from matperm._runtime.arrays import Indices
from matperm._runtime.compile import helper, hot, inlined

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
    choices = _drop_unusable_entries(block, group, size)
    if keep_diagonal:
        _merge_along_diagonal(group, choices)
    return _pack(blocks, index, group, choices)


@inlined
def _drop_unusable_entries(block: Block, group: Indices, n_groups: int) -> Indices:
    """Return, for each group, how many more choices its rows have than they need."""
    n_rows = block.row_unmatched.size
    choices = filled(n_groups, 0)
    for row in range(n_rows):
        usable = int(block.row_unmatched[row] > -np.inf)
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            if group[n_rows + block.cols[entry]] == group[row]:
                usable += 1
            else:
                block.logs[entry] = -np.inf
        choices[group[row]] += usable - 1
    return choices


@hot
def _root(parent: Indices, group: int) -> int:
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
        first, second = _root(parent, group[row]), _root(parent, group[n_rows + row])
        if first != second:
            parent[second] = first
            choices[first] += choices[second]
    for line in range(group.size):
        group[line] = _root(parent, group[line])


@helper
def _pack(blocks: Blocks, index: int, group: Indices, choices: Indices) -> int:
    """Sort the member's slots by block, with the forced ones last. Lines keep their order."""
    whole, spans = blocks.spans[index], blocks.spans[index:]
    member, first_row, n_rows = whole["member"], whole["row"], whole["n_rows"]
    n_entries = whole["n_entries"]
    first_slot, last_slot = slot_range(blocks, index)
    row_start = blocks.row_start[first_row : first_row + n_rows + 1].copy()
    cols = blocks.cols[first_slot:last_slot].copy()
    logs = blocks.logs[first_slot:last_slot].copy()
    positions = blocks.positions[first_slot:last_slot].copy()

    number, local = filled(choices.size, _FORCED), filled(group.size, 0)
    count = 0
    for line in range(group.size):
        if choices[group[line]] > 0 and number[group[line]] == _FORCED:
            number[group[line]] = count
            span = spans[count]
            span["member"], span["n_entries"], span["n_rows"], span["n_cols"] = member, 0, 0, 0
            count += 1
        group[line] = number[group[line]]
        if group[line] != _FORCED and line < n_rows:
            span = spans[group[line]]
            local[line] = span["n_rows"]
            span["n_rows"] += 1
            for entry in range(row_start[line], row_start[line + 1]):
                span["n_entries"] += logs[entry] > -np.inf
        elif group[line] != _FORCED:
            span = spans[group[line]]
            local[line] = span["n_cols"]
            span["n_cols"] += 1

    forced = first_slot
    for span in spans[:count]:
        span["slot"], span["row"] = forced, first_row
        blocks.row_start[first_row] = 0
        forced += span["n_entries"] + span["n_rows"] + span["n_cols"]
        first_row += span["n_rows"] + 1
    blocks.members[member]["forced_start"] = forced

    for line in range(group.size):
        span = spans[group[line] if group[line] != _FORCED else 0]
        is_row = line < n_rows
        if group[line] == _FORCED:
            entry_slot = forced
        else:
            entry_slot = span["slot"] + (
                blocks.row_start[span["row"] + local[line]] if is_row else 0
            )
        if is_row:
            for entry in range(row_start[line], row_start[line + 1]):
                if logs[entry] > -np.inf:
                    blocks.cols[entry_slot] = local[n_rows + cols[entry]]
                    blocks.logs[entry_slot] = logs[entry]
                    blocks.positions[entry_slot] = positions[entry]
                    entry_slot += 1
        if group[line] != _FORCED:
            line_slot = span["slot"] + span["n_entries"] + local[line]
            if is_row:
                blocks.row_start[span["row"] + local[line] + 1] = entry_slot - span["slot"]
            else:
                line_slot += span["n_rows"]
        else:
            line_slot, forced = entry_slot, entry_slot + (logs[n_entries + line] > -np.inf)
            if line_slot == forced:
                continue
        blocks.logs[line_slot] = logs[n_entries + line]
        blocks.positions[line_slot] = positions[n_entries + line]
    blocks.members[member]["forced_stop"] = forced
    return count
