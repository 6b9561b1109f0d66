"""Marginals from the correction's gradient, which can overshoot where a mode is soft.

They are faded or clipped, and then projected back onto the right sums: each is multiplied by 1 plus
a shift for its row and one for its column, which solve a linear system. That repeats if it clips.
"""

import math

import numpy as np

from matperm._algorithms.bandwidth import bandwidth
from matperm._algorithms.bethe.newton.direct import solve_exactly
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, kernel
from matperm._problem.blocks import FREE, Block

# No step takes a marginal below this share of what it was.
_LEAST_SHARE = 0.01
# Loops add entropy, so a change that takes more than this from an entry's variance is an artefact
# of nearly tied fixed points, as on a ring. It fades out by a quarter, which is all there can be.
_MOST_LOSS = 1 / 8
# If those entries hold this share of a block's variance, its other changes are artefacts too.
_MOST_FADED = 1 / 4
_MOST_PROJECTIONS, _MOST_ITERATIONS = 20, 100
# An iterative solve must shrink the error in the sums by this factor.
_FORCING = 1e-2
# A line's sum may be wrong by this many times the propagation's tolerance. If rounding rules that
# out, it may be wrong by the second figure.
_SLACK, _ROUNDING = 10, 1e-9
# A direct solve keeps each line's links above the first of these sizes that leaves little fill.
_WEAKEST_LINKS, _BANDWIDTH, _BANDWIDTH_PER_SIDE = (1e-12, 1e-8, 1e-5), 1000, 8
# Scaling all rows against all columns changes nothing, so a direct solve needs this ridge.
_RIDGE = 1e-13


@hot_kernel
def add_gradient(place: Indices, gradient: Floats, beliefs: Floats, marginals: Floats) -> bool:
    """Write the clipped marginals, by slot, and return whether the gradient is of any use."""
    whole = faded = 0.0
    for slot in range(beliefs.size):
        change = 0.0 if place[slot] == FREE else gradient[place[slot]]
        if not math.isfinite(change):
            return False
        belief = beliefs[slot]
        variance, loss = belief * (1 - belief), change * (2 * belief + change - 1)
        kept = min(max(2 - loss / _MOST_LOSS, 0.0), 1.0)
        whole, faded = whole + variance, faded + (1 - kept) * variance
        marginals[slot] = min(max(belief + kept * change, _LEAST_SHARE * belief), 1.0)
    return faded <= _MOST_FADED * whole


@kernel
def project_iteratively(block: Block, tol: float, marginals: Floats) -> bool:
    """Return whether the sums came right, which they may not where links are weak."""
    lines = np.empty((5, block.row_unmatched.size + block.col_unmatched.size), np.float64)
    for _ in range(_MOST_PROJECTIONS):
        worst = _lack(block, marginals, lines[0], lines[1])
        if worst <= _SLACK * tol or not _find_shifts(block, marginals, lines):
            break
        _shift(block, lines[0], marginals)
    return worst <= max(_SLACK * tol, _ROUNDING)


@kernel
def project_roughly(block: Block, marginals: Floats) -> None:
    """Shrink small errors in the sums about a hundredfold, in a bounded time."""
    lines = np.empty((5, block.row_unmatched.size + block.col_unmatched.size), np.float64)
    _lack(block, marginals, lines[0], lines[1])
    _find_shifts(block, marginals, lines)
    _shift(block, lines[0], marginals)


def project(block: Block, tol: float, marginals: Floats) -> bool:
    """As ``project_iteratively``, and then with factorisations."""
    if project_iteratively(block, tol, marginals):
        return True
    n_rows, n_entries = block.row_unmatched.size, block.logs.size
    rows = np.repeat(np.arange(n_rows, dtype=np.int32), np.diff(block.row_start))
    ends, lines = np.stack([rows, block.cols + n_rows]), np.arange(marginals.size - n_entries)
    widest = max(_BANDWIDTH, _BANDWIDTH_PER_SIDE * lines.size**0.5)
    choices = (marginals[:n_entries] > weakest for weakest in _WEAKEST_LINKS)
    kept = next((k for k in choices if bandwidth(ends[:, k], lines.size) <= widest), None)
    if kept is None:
        return False
    first, second = np.hstack([ends[:, kept], ends[::-1, kept], [lines, lines]]).astype(np.int32)
    lack = np.empty(lines.size)
    for _ in range(_MOST_PROJECTIONS):
        if (worst := _lack(block, marginals, np.empty(lines.size), lack)) <= _SLACK * tol:
            return True
        links = marginals[:n_entries][kept]
        terms = np.concatenate([links, links, 1 - lack + _RIDGE])
        _shift(block, solve_exactly(first, second, terms, lack), marginals)
    return worst <= _ROUNDING


@hot_kernel
def _line_sums(block: Block, marginals: Floats, shifts: Floats, sums: Floats) -> None:
    """Write how much these shifts would add to each line's sum."""
    n_rows, n_entries = block.row_unmatched.size, block.logs.size
    for line in range(sums.size):
        sums[line] = marginals[n_entries + line] * shifts[line]
    for row in range(n_rows):
        total = 0.0
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            col = n_rows + block.cols[entry]
            change = marginals[entry] * (shifts[row] + shifts[col])
            total += change
            sums[col] += change
        sums[row] += total


@hot_kernel
def _lack(block: Block, marginals: Floats, scratch: Floats, lack: Floats) -> float:
    """Write what each line's sum lacks of 1, and return the largest size among those."""
    for line in range(lack.size):
        scratch[line] = 0.5
    _line_sums(block, marginals, scratch, lack)
    worst = 0.0
    for line in range(lack.size):
        lack[line] = 1 - lack[line] - marginals[block.logs.size + line] / 2
        worst = max(worst, abs(lack[line])) if math.isfinite(lack[line]) else np.inf
    return worst


@hot_kernel
def _shift(block: Block, shifts: Floats, marginals: Floats) -> None:
    n_rows, n_entries = block.row_unmatched.size, block.logs.size
    for row in range(n_rows):
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            shift = shifts[row] + shifts[n_rows + block.cols[entry]]
            marginals[entry] = _shifted(marginals[entry], shift)
    for line in range(shifts.size):
        marginals[n_entries + line] = _shifted(marginals[n_entries + line], shifts[line])


@hot
def _shifted(marginal: float, shift: float) -> float:
    return min(marginal * max(1 + shift, _LEAST_SHARE), 1.0)


@hot
def _find_shifts(block: Block, marginals: Floats, lines: Floats) -> bool:
    """Solve by conjugate residuals, and return whether that went far enough."""
    shifts, lack, direction, moved, bent = lines[0], lines[1], lines[2], lines[3], lines[4]
    for line in range(shifts.size):
        shifts[line] = direction[line] = moved[line] = 0.0
    goal, last = _FORCING**2 * _dot(lack, lack), np.inf
    for _ in range(_MOST_ITERATIONS):
        _line_sums(block, marginals, lack, bent)
        energy = _dot(lack, bent)
        if not (energy > 0 and _dot(lack, lack) > goal):
            break
        for line in range(shifts.size):
            direction[line] = lack[line] + energy / last * direction[line]
            moved[line] = bent[line] + energy / last * moved[line]
        length, last = energy / _dot(moved, moved), energy
        for line in range(shifts.size):
            shifts[line] += length * direction[line]
            lack[line] -= length * moved[line]
    return _dot(lack, lack) <= goal


@hot
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for index in range(a.size):
        total += a[index] * b[index]
    return total
