"""Small calls that need the same kernels as the steps of a large one.

When a large call has to compile, workers run these, so that its later steps find their code ready.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from matperm._api.bounds import bounds
from matperm._api.permanent import permanent
from matperm._api.sample import sample
from matperm._kernels import first_calls
from matperm._kernels.arrays import Floats
from matperm._planning.methods import Estimate, LoopCorrected, ModifiedBethe


def rehearse(name: str) -> None:
    _JOBS[name]()


def _rehearse(packages: tuple[str, ...], call: Callable[[Floats], Any], size: int) -> None:
    """Kernels outside these packages are interpreted, since the large call has passed them."""
    first_calls.policy.always_compiled = tuple(f"matperm._algorithms.{name}" for name in packages)
    call(np.random.default_rng(0).uniform(0.1, 1, (size, size)))


def _propagate(weights: Floats) -> None:
    # The quick pass cannot start at random, so it leaves even a small block to the driver.
    permanent(weights, ModifiedBethe(init="random"), marginals=True, workers=1)


def _correct(weights: Floats) -> None:
    permanent(weights, LoopCorrected(damping=0.1), marginals=True, workers=1)


def _estimate(weights: Floats) -> None:
    permanent(weights, Estimate(rtol=0.2), workers=1)


def _bound(weights: Floats) -> None:
    bounds(weights, workers=1)


def _draw(weights: Floats) -> None:
    sample(weights, 2, "estimate", workers=1)


_PROPAGATE = functools.partial(_rehearse, ("bethe",), _propagate, 8)
# The sizes are just too large for an exact answer.
_JOBS = {
    "loop_corrected": functools.partial(_rehearse, ("loop_correction",), _correct, 8),
    "bethe": _PROPAGATE,
    "modified_bethe": _PROPAGATE,
    "estimate": functools.partial(_rehearse, ("smc",), _estimate, 24),
    "bounds": functools.partial(_rehearse, ("bounds",), _bound, 30),
    "chain": functools.partial(_rehearse, ("mcmc",), _draw, 24),
}
