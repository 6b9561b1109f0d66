"""Each algorithm on a few problems so small that the interpreter can run them."""

import numpy as np

import matperm
from matperm._algorithms.bounds.proven import proven_bounds
from matperm._algorithms.interface import COUNT, DRAWS, MARGINALS, Goal
from matperm._runtime.work import SERIAL
from tests.methods.estimate.problems import padded_block
from tests.methods.estimate.test_chain import chain_draws
from tests.methods.estimate.test_runs import guide_for, logs_of_runs
from tests.methods.exact.test_algorithms import blocks_of, options


def tiny_runs():
    """The floats that come out, and the counts and draws."""
    rng, floats, integers = np.random.default_rng(0), [], []
    for shape, unmatched in [((7, 7), 0), ((7, 8), 0), ((3, 2), 3)]:
        matrix = rng.integers(1, 2**40, shape, np.uint64)
        lines = [np.full(n, unmatched or n > min(shape), np.uint64) for n in shape]
        (opened,) = blocks_of(
            matperm.Weights(matrix, unmatched_rows=lines[0], unmatched_cols=lines[1])
        )
        opened.integers = np.concatenate([matrix.ravel(), *lines])
        opened.seed = np.random.SeedSequence(1)
        for _, option in options(opened, Goal(MARGINALS)):
            floats += [(answer := option.run(SERIAL)).log_value, *answer.marginals]
        integers += [option.run(SERIAL) for _, option in options(opened, Goal(COUNT))]
        integers += [option.run(SERIAL).tolist() for _, option in options(opened, Goal(DRAWS, 5))]
        floats += proven_bounds(padded_block(opened.block), 40_000)
        floats += logs_of_runs(guide_for(opened.block), 5, 3).tolist()
    integers.append(chain_draws(opened, 3, 1e-9).tolist())
    # This one splits into blocks, which have huge logs, and one of which needs Newton steps.
    logs = np.where(abs(np.subtract.outer(range(8), range(8))) < 2, rng.random((8, 8)), -np.inf)
    logs[2, 1], logs[0, 0] = -np.inf, -1e30
    result = matperm.permanent(matperm.Weights(logs, log=True), "bethe", marginals=True)
    return [[*floats, result.log_value, *result.marginals.flat], integers]
