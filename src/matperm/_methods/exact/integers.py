"""A block's weights as whole numbers, and how many primes their permanent needs."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._methods.exact import modular
from matperm._problem.blocks import Block, is_partial
from matperm._runtime.arrays import Floats, Integers


def slot_logs(block: Block) -> Floats:
    return np.concatenate([block.logs, block.row_unmatched, block.col_unmatched])


class WholeWeights(NamedTuple):
    """A block's weights as Python's integers, which its logs cannot tell apart."""

    distinct: list[int]
    labels: Integers  # By slot: which of them
    n_primes: int  # Enough for the permanent


def whole_weights(block: Block, by_slot: NDArray[Any]) -> WholeWeights:
    distinct, labels = np.unique(
        np.where(slot_logs(block) > -np.inf, by_slot, 0), return_inverse=True
    )
    count = modular.prime_count(_log_upper_bound(block) * (1 + 1e-9))
    return WholeWeights([int(weight) for weight in distinct], labels.astype(np.int64), count)


def _log_upper_bound(block: Block) -> float:
    """By rows or by columns: the product of their sums, or Bregman's bound on the pattern."""
    degrees = np.diff(block.row_start)
    rows = np.repeat(np.arange(degrees.size), degrees)
    lines = block.row_unmatched, block.col_unmatched
    bounds = []
    for owners, own, others in ((rows, *lines), (block.cols, *lines[::-1])):
        largest = own.copy()
        np.maximum.at(largest, owners, block.logs)
        sums = np.bincount(owners, np.exp(block.logs - largest[owners])) + np.exp(own - largest)
        bounds.append(largest.sum() + np.log(sums).sum() + np.maximum(others, 0).sum())
        if not is_partial(block):
            counts = np.bincount(owners)
            log_factorials = np.cumsum(np.log(np.arange(1, counts.max() + 1)))
            bounds.append(largest.sum() + (log_factorials[counts - 1] / counts).sum())
    return float(min(bounds))
