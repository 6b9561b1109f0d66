"""Explain why a member has no assignment, by naming lines that violate Hall's condition."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from matperm._errors import InfeasibleError, option
from matperm._kernels.interrupts import watching_flag
from matperm._problem.blocks import FEWEST_SLOTS_FOR_LONG_STEPS, FREE, Blocks
from matperm._problem.matching import match_rows
from matperm._problem.problem import MAX_LOG, member_name, problem_of
from matperm._problem.weights import Weights

_MOST_NAMED = 12


def check_feasible(weights: Weights, blocks: Blocks) -> None:
    if np.count_nonzero(is_feasible := blocks.members["feasible"]) < is_feasible.size:
        raise infeasible_error(weights, int(is_feasible.argmin()))


def infeasible_error(weights: Weights, member: int) -> InfeasibleError:
    from scipy.sparse import csr_array

    problem = problem_of(weights)
    shape = problem.n_rows, problem.n_cols
    least = -MAX_LOG if problem.log else np.nextafter(0, 1)
    pairs = problem.pair_at(np.flatnonzero(problem.values[member] >= least))
    allowed = csr_array((np.ones(pairs[0].size, bool), pairs), shape=shape)
    if problem.unmatched.size:
        required = problem.unmatched[member] < least
    else:
        required = np.repeat([shape[0] <= shape[1], shape[1] <= shape[0]], shape)
    sides = [("row", weights.row_labels), ("column", weights.col_labels)]
    # If each side's required lines can be served alone, both can at once (Mendelsohn–Dulmage).
    lines, partners = _crowded_rows(allowed, required[: shape[0]])
    if not lines.size:
        lines, partners = _crowded_rows(allowed.T.tocsr(), required[shape[0] :])
        sides.reverse()
    if partners.size:
        cause = f"{_name(lines, *sides[0])} share only {_name(partners, *sides[1])}"
    else:
        cause = f"{_name(lines, *sides[0])} has no allowed {sides[1][0]}"
    return InfeasibleError(
        f"{member_name(weights, member)}no assignment exists: {cause}; allow more pairs, or give "
        + option(unmatched_rows=...)
        + " and "
        + option(unmatched_cols=...)
        + " so that lines may stay unassigned"
    )


def _crowded_rows(allowed: Any, required: NDArray[np.bool_]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Required rows that outnumber their columns, and those columns; empty if there are none."""
    rows = np.flatnonzero(required)
    allowed = allowed[rows]
    owner = np.full(allowed.shape[1], FREE, np.int32)
    row_start, cols = allowed.indptr.astype(np.int32), allowed.indices.astype(np.int32)
    watching_flag(cols.size >= FEWEST_SLOTS_FOR_LONG_STEPS, match_rows, row_start, cols, owner)
    crowd = np.setdiff1d(np.arange(rows.size), owner)[:1].tolist()
    shared: set[int] = set()
    for row in crowd:
        new = set(cols[row_start[row] : row_start[row + 1]].tolist()) - shared
        shared |= new
        crowd.extend(owner[list(new)].tolist())
    return rows[sorted(crowd)], np.array(sorted(shared), np.int64)


def _name(lines: NDArray[Any], side: str, labels: tuple[object, ...] | None) -> str:
    names = [str(line if labels is None else labels[line]) for line in lines[:_MOST_NAMED]]
    more = f" and {lines.size - _MOST_NAMED} more" if lines.size > _MOST_NAMED else ""
    return f"{side}{'s' if lines.size > 1 else ''} {', '.join(names)}{more}"
