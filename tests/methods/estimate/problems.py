"""Small problems with their blocks, for the tests of estimates, bounds and draws."""

import numpy as np
from scipy.stats import chisquare

from benchmarks.known import largest_open_block
from matperm import Weights
from matperm._algorithms.assignment.best import best_assignment
from matperm._algorithms.scaling.padded import pad_block
from tests.brute_force import assignments, random_problem


def log_weights(logs, rows=None, cols=None):
    return Weights(logs, log=True, unmatched_rows=rows, unmatched_cols=cols)


def logs_of_block(block):
    """The block in the form that the brute force takes."""
    logs = np.full((block.row_unmatched.size, block.col_unmatched.size), -np.inf)
    logs[np.repeat(np.arange(len(logs)), np.diff(block.row_start)), block.cols] = block.logs
    return logs, block.row_unmatched, block.col_unmatched


def random_blocks(*arguments, **keywords):
    return (opened.block for opened in random_open_blocks(*arguments, **keywords))


def random_open_blocks(seed, count, largest=5, spreads=(0.0, 1.0, 3.0)):
    rng = np.random.default_rng(seed)
    while count:
        block = largest_open_block(log_weights(*random_problem(rng, largest, rng.choice(spreads))))
        if block is not None:
            count -= 1
            yield block


def chi_square_p_value(draws, problem):
    """Against enumeration, with the rare assignments pooled. An impossible draw raises KeyError."""
    found = assignments(*problem)
    number = {chosen: index for index, (chosen, _) in enumerate(found)}
    seen = np.bincount([number[tuple(draw)] for draw in draws.tolist()], minlength=len(found))
    logs = np.array([log for _, log in found])
    expected = len(draws) * np.exp(logs - np.logaddexp.reduce(logs))
    order = np.argsort(expected)
    n_rare = max(np.count_nonzero(expected < 5), np.count_nonzero(expected[order].cumsum() < 5) + 1)
    cells = [0, *range(n_rare, len(found))]
    if len(cells) == 1:
        return 1.0
    return chisquare(*(np.add.reduceat(x[order], cells) for x in (seen, expected))).pvalue


def padded_block(block):
    return pad_block(block, best_assignment(block))
