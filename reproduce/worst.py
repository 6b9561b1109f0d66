"""The search for the largest η_MB.

Scaling and reordering bring any matrix to ones on the diagonal and entries in [0, 1] elsewhere, and
in any such matrix the diagonal is a best assignment. So the search stays among those, and takes the
diagonal as given: where assignments tie, it sees the least favourable choice.
"""

import itertools

import numpy as np
from scipy.linalg import block_diag, circulant

from matperm import ModifiedBethe, permanent
from matperm.theory import eta, free_energy
from reproduce.climb import ROUGH, STEPS, climb, random_logs, value_and_gradient
from reproduce.minimise import local_minimum
from reproduce.page import at_most, latex, require, table

AS_GIVEN = ModifiedBethe(reorder=False, tol=1e-6)
_LOWEST_LOG = -15.0
_MOST_EXHAUSTIVE = 5


def _shortfall(logs):
    exact, exact_slope = value_and_gradient(logs, "exact")
    ours, our_slope = value_and_gradient(logs, ModifiedBethe(reorder=False, **ROUGH))
    return exact - ours, exact_slope - our_slope


def zero_one_matrices(n):
    """List all 0/1 matrices up to renumbering if n is small, and otherwise all circulants."""
    if n > _MOST_EXHAUSTIVE:
        return np.array([circulant([1.0, *row]) for row in itertools.product((0, 1), repeat=n - 1)])
    free = n * n - n
    stack = np.ones((2**free, n, n), np.int8)
    for bit, (row, col) in enumerate(itertools.permutations(range(n), 2)):
        stack[:, row, col] = np.arange(2**free) >> bit & 1
    # Some numbering of any matrix's nodes sorts them by degree.
    degrees = n * stack.sum(axis=2) + stack.sum(axis=1)
    return stack[(np.diff(degrees) <= 0).all(axis=1)].astype(float)


def worst_cases(rng, sizes, starts):
    """For each n from 4 on: the largest η of each of three searches, and the worst matrix."""
    worst = {1: np.ones((1, 1)), 2: np.ones((2, 2)), 3: circulant([1.0, 1, 0])}
    for n in sizes:
        patterns = zero_one_matrices(n)
        of_patterns = eta(patterns, AS_GIVEN)
        sums = np.array([block_diag(worst[k], worst[n - k]) for k in range(1, n // 2 + 1)])
        promising = np.concatenate([patterns[np.argsort(-of_patterns)[: starts // 10]], sums])
        nearby = np.log(promising + 1e-4) + 0.1 * rng.standard_normal(promising.shape)
        logs = np.concatenate([random_logs(rng, starts, n), nearby])
        climbed = climb(logs, _shortfall, _LOWEST_LOG * (1 - np.eye(n)), 0.0)
        etas = [of_patterns, eta(sums, AS_GIVEN), eta(climbed, AS_GIVEN)]
        # Rounded, so that a 0/1 matrix wins over a climb that ends beside it.
        worst[n] = np.concatenate([patterns, sums, climbed])[np.concatenate(etas).round(5).argmax()]
        yield n, [values.max() for values in etas], worst[n]


def eta_by_descent(matrix):
    log_ratio = permanent(matrix, "exact").log_value + free_energy(matrix, local_minimum(matrix))
    return log_ratio / (len(matrix) * np.log(2))


def worst_pattern(n):
    patterns = zero_one_matrices(n)
    return patterns[eta(patterns, AS_GIVEN).round(5).argmax()]


def worst_eta(rng, sizes=range(4, 13), starts=400):
    found = list(worst_cases(rng, sizes, starts))
    at_four, largest, pattern = found[0][2], max(max(row[1]) for row in found), worst_pattern(4)
    # Descent needs positive entries.
    error = abs(eta_by_descent(at_four.clip(min=np.exp(_LOWEST_LOG))) - largest)
    require(error < 1e-4, "the largest η is at n = 4, and direct minimisation confirms it")
    # A slightly heavier diagonal is the only best assignment.
    untied = eta(pattern + 1e-3 * np.eye(4))
    require(untied > 1 / 3 and largest < 0.4, "the largest η passes 1/3, and is far from 1/2")
    return {
        "worst_table": table(
            ["n", "0/1 matrices", "direct sums", "climbs"],
            [[n, *(f"{value:.4f}" for value in etas)] for n, etas, _ in found],
        ),
        "worst_starts": starts,
        "worst_steps": STEPS,
        "worst_eta": f"{largest:.4f}",
        "worst_matrix": latex(at_four.round(3)),
        "worst_check": at_most(error),
        "pattern_matrix": latex(pattern),
        "pattern_permanent": f"{permanent(pattern, 'exact').value:.0f}",
        "pattern_value": f"{permanent(pattern, AS_GIVEN).value:.4f}",
        "pattern_untied": f"{untied:.4f}",
    }
