"""Compile every kernel ahead of time, by solving small problems that between them need them all.

``tests/environments/test_precompile.py`` names any kernel that they leave out.
"""

import contextlib
import functools
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

from matperm._algorithms.assignment.best import best_assignment
from matperm._algorithms.assignment.ranking import log_weight
from matperm._algorithms.bounds.proven import proven_bounds
from matperm._algorithms.bounds.upper import fractional_bound
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.loop_correction.probabilities import project_roughly
from matperm._algorithms.mcmc.annealing import integrate
from matperm._algorithms.mcmc.ensemble import Ensemble
from matperm._algorithms.mcmc.marginals import frequencies
from matperm._algorithms.scaling.beliefs import starting_beliefs
from matperm._api.best import best
from matperm._api.bounds import bounds
from matperm._api.count import count
from matperm._api.moments import moments
from matperm._api.permanent import permanent
from matperm._api.plan import plan
from matperm._api.sample import sample
from matperm._api.signed import signed_permanent
from matperm._errors import InfeasibleError
from matperm._kernels import build, cache, first_calls, workers
from matperm._kernels.arrays import Floats
from matperm._planning.methods import Auto, Bethe, Estimate
from matperm._problem.blocks import block_at, slot_count, square_up
from matperm._problem.problem import problem_of
from matperm._problem.split import find_blocks
from matperm._problem.weights import Weights, WeightsLike, as_weights
from matperm._runtime.work import SERIAL, Runner


def precompile() -> None:
    """Compile all of matperm for this machine, in parallel, so that no later call has to.

    The code stays in the cache for later processes. What is there already is only loaded.
    """
    build.notice.text = "compiling for this machine"
    if not cache.is_writable():
        message = "no cache folder can be written, so later processes will compile again"
        warnings.warn(f"{message}; set NUMBA_CACHE_DIR to one that can", stacklevel=2)
    with tempfile.TemporaryDirectory() as started:
        try:
            for seat in range(min(workers.spare_cores(), len(_SCENARIOS) - 1)):
                workers.give(functools.partial(_run_scenarios, started), seat)
            _run_scenarios(started)
        finally:
            workers.stop()


def _run_scenarios(started: str) -> None:
    """Run those that no other process has started, and then the rest.

    That loads the others' code, meets any error that stopped them, and shares their last kernels.
    """
    first_calls.policy.may_interpret = False
    left: list[Callable[[], None]] = []
    for scenario in _SCENARIOS:
        try:
            Path(started, scenario.__name__).mkdir()
        except FileExistsError:
            left.append(scenario)
        else:
            scenario()
    for scenario in left:
        scenario()


def _dense(*shape: int) -> Floats:
    return np.random.default_rng(0).uniform(0.1, 1, shape)


def _band(size: int, reach: int) -> Floats:
    return np.triu(np.tril(_dense(size, size), reach), -reach)


def _opened(weights: WeightsLike) -> OpenBlock:
    return OpenBlock(find_blocks(problem_of(as_weights(weights))), 0)


def _bethe() -> None:
    # These need sweeps alone, Newton steps, the driver in Python with two halves, and balancing.
    for weights in (_dense(4, 4), _band(40, 1), _dense(300, 320), _band(600, 30)):
        permanent(weights, Bethe(), marginals=True, workers=1)
    moments(_dense(4, 4), _dense(1, 4, 4), "modified_bethe", workers=1)
    # Damping sends small blocks to the driver, which takes Newton steps by itself.
    # A lopsided band drifts.
    for weights in (_band(20, 1), _band(300, 2), np.triu(_band(200, 2), -1)):
        permanent(weights, Bethe(damping=0.1), workers=1)


def _loop_correction() -> None:
    # These need the compiled loop, one front from Python, and many fronts with a projection.
    for weights in (_dense(4, 4), _dense(180, 180), _band(400, 4) ** 8):
        permanent(weights, "loop_corrected", marginals=True, workers=1)
    moments(_dense(4, 4), _dense(1, 4, 4), "loop_corrected", workers=1)
    # Only a large block's run is cut short by a budget.
    block = _opened(_dense(4, 4)).block
    project_roughly(block, np.full(slot_count(block), 0.2))


def _dense_exact() -> None:
    # These need the quick pass, Glynn's two formulas, and subsets by many rows and by one.
    for shape in ((4, 4), (23, 23), (19, 23), (12, 1025)):
        for marginals in (False, True):
            permanent(_dense(*shape), "exact", marginals=marginals, workers=1)
    for shape in ((4, 4), (17, 17), (16, 19)):
        sample(_dense(*shape), 2, rng=0, workers=1)
    plan(_dense(4, 4))
    permanent(Weights(-1e30 * _dense(3, 3), log=True))
    with contextlib.suppress(InfeasibleError):
        permanent(np.zeros((2, 2)), marginals=True)


def _estimates() -> None:
    from scipy import sparse

    for weights in (_dense(50, 50), _band(100, 20)):
        permanent(weights, Estimate(rtol=0.2, rng=0), workers=1)
    permanent(_dense(50, 50), Estimate(rtol=0.2, rng=0), marginals=True, workers=1)
    sample(_dense(50, 50), 2, rng=0, workers=1)
    sample(_dense(40, 900), 2, rng=0, workers=1)  # Its rows seldom collide.
    # Which blocks are integrated depends on the prices, so this goes past the planner.
    ensemble = Ensemble(opened := _opened(_band(20, 3)), 10**6, np.random.default_rng(0), SERIAL)
    ensemble.burn_in(100)
    integrate(opened.padded, ensemble, 64)
    frequencies(opened, ensemble, 1)
    for weights in (_dense(40, 40), _dense(40, 50) ** 8, _dense(8, 40, 40)):
        bounds(weights, workers=1)
    # Only a large block is renumbered, and has its parts called from Python.
    rows, rng = np.arange(6000), np.random.default_rng(0)
    pairs = np.tile(rows, 3), np.concatenate((rows, rng.permutation(rows), rng.permutation(rows)))
    large = _opened(sparse.coo_array((np.ones(3 * rows.size), pairs))).padded
    proven_bounds(large._replace(n_parts=2), 0, runner=Runner(2))
    # Soules's bound is so good on those that the Bethe bounds are not tried.
    fractional_bound(opened.padded, starting_beliefs(opened.padded), 1.0)
    # With no time to estimate, the last resort is the Bethe value with bounds.
    permanent(_band(1000, 20), Auto(seconds=1e-6), marginals=True, workers=1)


def _sparse_exact() -> None:
    plan((_dense(60, 60) > 0.955) + np.eye(60), "exact")  # Its tree is worth annealing.
    staircase = np.triu(_dense(140, 140), -1)  # Its keys take more than one word.
    for weights in (staircase, np.ones((40, 40)), np.outer(_dense(40), _dense(40))):
        permanent(weights, "exact", marginals=True, workers=1)
    sample(_band(60, 2), 2, rng=0, workers=1)


def _planar_and_rooks() -> None:
    path = _band(24, 1) - _band(24, 0)
    grid = np.kron(path, np.eye(24)) + np.kron(np.eye(24), path) > 0
    for weights in (grid, _band(40, 1) == 0):
        permanent(weights, "exact", marginals=True, workers=1)
    count(grid, workers=1)
    sample(grid, 1, "exact", rng=0, workers=1)


def _signed() -> None:
    signed_permanent(_dense(8, 8) * 1e3 ** np.arange(8)[:, None], workers=1)


def _counts() -> None:
    for weights in (_dense(13, 13), _dense(21, 21), _dense(14, 40), _band(60, 2)):
        count(np.ceil(9 * weights), workers=1)
    count([[10**30, 1], [1, 2]], workers=1)


def _best() -> None:
    best(_dense(4, 4), 2)
    # Python itself shares out the passes over a large block, and poses it in another form.
    large = block_at(find_blocks(problem_of(Weights(_dense(500, 400))), False, Runner(2)), 0)
    log_weight(large, best_assignment(large).col_of_row)
    square_up(large)


# The longest come first, so that the processes finish together.
_SCENARIOS = (
    _loop_correction,
    _bethe,
    _dense_exact,
    _estimates,
    _sparse_exact,
    _planar_and_rooks,
    _signed,
    _counts,
    _best,
)
