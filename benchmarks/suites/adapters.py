"""Trackers and gradients.

A scan is a whole `associate` call on hypotheses made beforehand: 200 tracks of unit spread, at the
given number per unit area, with detection probability 0.9 and clutter. The error is the largest in
any association probability, against `JPDAwithEHM2`. A gradient is a forward and a backward pass on
256 matrices of 50×50 standard normal log weights in single precision, on all cores, beside 20
unrolled rounds of log-domain Sinkhorn scaling in the same framework. JAX compiles both with `jit`.
"""

import datetime
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import matperm
from benchmarks import families
from benchmarks.timing import Row, best_time, duration, speedup

ORDER = 5

NOW = datetime.datetime(2020, 1, 1)
BETHE_METHODS = ["bethe", "modified_bethe"]


class Scan:
    """A hypothesiser that hands out the hypotheses behind a matrix of likelihood ratios."""

    def __init__(self, ratios: np.ndarray, missed: np.ndarray) -> None:
        from stonesoup.types.detection import Detection, MissedDetection
        from stonesoup.types.hypothesis import SingleProbabilityHypothesis
        from stonesoup.types.multihypothesis import MultipleHypothesis
        from stonesoup.types.numeric import Probability
        from stonesoup.types.track import Track

        self.detections = [Detection([j], timestamp=NOW) for j in range(ratios.shape[1])]
        options = [MissedDetection(timestamp=NOW), *self.detections]
        self.hypotheses = {
            Track(): MultipleHypothesis(
                [
                    SingleProbabilityHypothesis(None, options[j], Probability(row[j]))
                    for j in np.union1d(0, np.flatnonzero(row))
                ]
            )
            for row in np.c_[missed, ratios]
        }

    def hypothesise(self, track: Any, *arguments: Any) -> Any:
        return self.hypotheses[track]

    def associate(self, associator: Any) -> Any:
        return associator.associate(list(self.hypotheses), self.detections, NOW)

    def probabilities(self, associator: Any) -> np.ndarray:
        """A row for each track: its miss, and then each detection."""
        found = self.associate(associator)
        table = np.zeros((len(found), 1 + len(self.detections)))
        for row, track in zip(table, self.hypotheses, strict=True):
            for option in found[track]:
                column = 1 + int(option.measurement.state_vector[0, 0]) if option else 0
                row[column] = option.probability
        return table


def scans(density: float, target: float | None) -> Iterator[Row]:
    from stonesoup.dataassociator.probability import JPDAwithEHM2, JPDAwithLBP

    from matperm.stonesoup import JPDAwithPermanent

    scan = Scan(*families.scene(np.random.default_rng(0), 200, density))
    truth = scan.probabilities(JPDAwithEHM2(scan))

    def seconds(associator: Any) -> float:
        return best_time(functools.partial(scan.associate, associator))

    def error(associator: Any) -> str:
        return f"{np.abs(scan.probabilities(associator) - truth).max():.1g}"

    for method, peer, least in [
        ("auto", JPDAwithEHM2(scan), target),
        ("modified_bethe", JPDAwithLBP(scan), 1),
    ]:
        ours = JPDAwithPermanent(scan, method)
        work = f"Scan at density {density}, `{method}`: error {error(ours)}"
        name = f"`{type(peer).__name__}`"
        if method != "auto":
            work += f" against {error(peer)}"
        yield speedup(work, seconds(ours), seconds(peer), name, least)


def budgets(density: float) -> Iterator[Row]:
    from matperm.stonesoup import JPDAwithPermanent

    scan = Scan(*families.scene(np.random.default_rng(0), 200, density))
    truth = scan.probabilities(JPDAwithPermanent(scan, "exact"))
    for seconds in (0.025, 0.25, 10):
        ours = JPDAwithPermanent(scan, seconds=seconds)
        error = np.abs(scan.probabilities(ours) - truth).max()
        taken = duration(best_time(functools.partial(scan.associate, ours)))
        measured = f"{taken}, {ours.result.kind}; error {error:.1g} against `exact`"
        yield Row(f"Scan at density {density}, `seconds={seconds}`", measured)


def sinkhorn(logs: Any, logsumexp: Callable[..., Any]) -> Any:
    """The log of the factors that 20 rounds of scaling take out."""
    total = 0
    for axis in [-1, -2] * 20:
        sums = logsumexp(logs, axis=axis, keepdims=True)
        logs, total = logs - sums, total + sums.sum()
    return total


def torch_seconds(batch: np.ndarray, method: str | None) -> float:
    import torch

    from matperm.torch import log_permanent

    def call() -> None:
        logs = torch.from_numpy(batch).requires_grad_()
        (
            log_permanent(logs, method) if method else sinkhorn(logs, torch.logsumexp)
        ).sum().backward()

    call()
    return best_time(call)


def jax_seconds(batch: np.ndarray, method: str | None) -> float:
    import jax

    from matperm.jax import log_permanent

    @jax.jit
    @jax.value_and_grad
    def step(logs: Any) -> Any:
        return (log_permanent(logs, method) if method else sinkhorn(logs, jax.nn.logsumexp)).sum()

    logs = jax.numpy.asarray(batch)
    jax.block_until_ready(step(logs))
    return best_time(lambda: jax.block_until_ready(step(logs)))


def gradients() -> Iterator[Row]:
    batch = np.random.default_rng(0).standard_normal((256, 50, 50), np.float32)
    for name, timed in [("PyTorch", torch_seconds), ("JAX", jax_seconds)]:
        unrolled = timed(batch, None)
        for method in BETHE_METHODS:
            work = f"{name} gradient, `{method}`"
            yield speedup(work, timed(batch, method), unrolled, "Sinkhorn", 4)
    weights = matperm.Weights(batch, log=True)
    seconds = best_time(lambda: matperm.permanent(weights, "bethe", marginals=True))
    yield Row("The same `bethe` marginals with no framework", duration(seconds))


def rows() -> Iterator[Row]:
    yield from scans(0.02, None)
    yield from scans(0.05, 10)
    yield from budgets(0.15)
    yield from gradients()
