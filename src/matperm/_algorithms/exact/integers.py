"""A block's weights as whole numbers, and how many primes their permanent needs."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.exact import modular
from matperm._algorithms.exact.slots import slot_logs, unmatched_log
from matperm._kernels.arrays import Integers
from matperm._kernels.compile import kernel
from matperm._problem.blocks import Block, is_partial


class WholeWeights(NamedTuple):
    """By slot. The block's logs cannot tell large ones apart."""

    values: NDArray[Any]  # Unsigned words, or Python's ints
    labels: Integers  # Equal where the values are
    n_primes: int  # Enough for the permanent


def whole_weights(block: Block, by_slot: NDArray[Any]) -> WholeWeights:
    values = by_slot * (slot_logs(block) > -np.inf)
    labels = np.unique(values, return_inverse=True)[1] if values.dtype == object else values
    return WholeWeights(
        values, labels.astype(np.int64), modular.prime_count(_log_upper_bound(block))
    )


@kernel
def _log_upper_bound(block: Block) -> float:
    """By rows or by columns: the product of their sums, or Bregman's bound on the pattern."""
    n_rows, n_lines = block.row_unmatched.size, block.row_unmatched.size + block.col_unmatched.size
    largest, sums, degree = np.empty(n_lines), np.zeros(n_lines), np.zeros(n_lines)
    for line in range(n_lines):
        largest[line] = unmatched_log(block, line)
    for is_summing in range(2):
        for row in range(n_rows):
            for entry in range(block.row_start[row], block.row_start[row + 1]):
                for line in (row, n_rows + block.cols[entry]):
                    largest[line] = max(largest[line], block.logs[entry])
                    if is_summing:
                        sums[line] += math.exp(block.logs[entry] - largest[line])
                        degree[line] += 1
    bound, has_bregman = np.inf, not is_partial(block)
    for side in range(2):
        by_sums = by_pattern = 0.0
        for line in range(n_lines):
            if (line >= n_rows) == side:
                own = math.exp(unmatched_log(block, line) - largest[line])
                by_sums += largest[line] + math.log(sums[line] + own)
                by_pattern += largest[line] + math.lgamma(degree[line] + 1) / degree[line]
            else:
                by_sums += max(unmatched_log(block, line), 0.0)
        bound = min(bound, by_sums, by_pattern if has_bregman else np.inf)
    return bound
