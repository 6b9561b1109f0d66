"""Small calls that need the same kernels as the steps of a large one.

When a large call has to compile, workers run these, so that its later steps find their code ready.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import matperm
from matperm._kernels import first_calls
from matperm._kernels.arrays import Floats


def expect(algorithms: Iterable[str], marginals: bool) -> None:
    """Say what a plan is about to run, by the names of its costs."""
    names = set(algorithms)
    if marginals and "estimate" in names:
        names.add("modified_bethe")
    first_calls.policy.jobs = [job for name, job in _JOBS.items() if name in names]


def _rehearse(packages: tuple[str, ...], call: Callable[[Floats], Any], size: int) -> None:
    """Kernels outside these packages are interpreted, since the large call has passed them."""
    first_calls.policy.always_compiled = tuple(f"matperm._algorithms.{name}" for name in packages)
    call(np.random.default_rng(0).uniform(0.1, 1, (size, size)))


def _propagate(weights: Floats) -> None:
    # The quick pass cannot start at random, so it leaves even a small block to the driver.
    matperm.permanent(weights, matperm.ModifiedBethe(init="random"), marginals=True, workers=1)


def _estimate(weights: Floats) -> None:
    matperm.permanent(weights, matperm.Estimate(rtol=0.2), workers=1)


def _bound(weights: Floats) -> None:
    matperm.bounds(weights, workers=1)


def _draw(weights: Floats) -> None:
    matperm.sample(weights, 2, "estimate", workers=1)


_PROPAGATE = functools.partial(_rehearse, ("bethe",), _propagate, 8)
# A call needs the first of these last. The sizes are just too large for an exact answer.
_JOBS = {
    "bethe": _PROPAGATE,
    "modified_bethe": _PROPAGATE,
    "estimate": functools.partial(_rehearse, ("smc",), _estimate, 24),
    "bounds": functools.partial(_rehearse, ("bounds",), _bound, 30),
    "chain": functools.partial(_rehearse, ("mcmc",), _draw, 24),
}
