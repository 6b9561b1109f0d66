"""Gradient ascent over matrices. The gradient of a log value is its marginals."""

import numpy as np

from matperm import ConvergenceError, Weights, permanent

STEPS = 100
# Climbing needs only rough gradients. Whatever is reported is computed again in full.
ROUGH = {"tol": 1e-3, "max_sweeps": 30}


def random_logs(rng, count, n):
    """Draw log weights, from flat to widely spread. Half have a sparse heavy pattern."""
    each = (count, 1, 1)
    logs = rng.standard_normal((count, n, n)) * rng.choice([0.1, 0.5, 1, 2, 4], each)
    is_light = rng.random((count, n, n)) > rng.uniform(1, 4, each) / n
    is_light &= (rng.random(each) < 0.5) & ~np.eye(n, dtype=bool)
    return logs - 6 * is_light


def last_iterate(weights, method, marginals=False):
    try:
        return permanent(weights, method, marginals=marginals)
    except ConvergenceError as error:
        return error.result


def value_and_gradient(logs, method):
    result = last_iterate(Weights(logs, log=True), method, marginals=True)
    return result.log_value[:, None, None], result.marginals


def climb(logs, objective, lowest=-np.inf, highest=np.inf):
    """Climb from each of a stack of log weights, within bounds; return each climb's best matrix."""
    logs = logs.clip(lowest, highest)
    best, best_logs = np.full((len(logs), 1, 1), -np.inf), logs
    for step in range(STEPS):
        value, gradient = objective(logs)
        best, best_logs = np.fmax(best, value), np.where(value > best, logs, best_logs)
        gradient[((logs >= highest) & (gradient > 0)) | ((logs <= lowest) & (gradient < 0))] = 0
        steepest = abs(gradient).max(axis=(1, 2), keepdims=True) + 1e-12
        logs = (logs + 0.02 ** (step / STEPS) * gradient / steepest).clip(lowest, highest)
    return np.exp(best_logs)
