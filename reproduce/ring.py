"""Section IV: 3 x 3 matrices, whose factor graph is one ring."""

import itertools

import numpy as np
from scipy.linalg import circulant

from matperm import ModifiedBethe, permanent
from matperm.theory import eta, parallel_sweeps, transfer_eigenvalue
from reproduce.climb import random_logs
from reproduce.page import BLUE, ORANGE, at_most, figure, latex, require
from reproduce.polytope import polytope

AS_GIVEN = ModifiedBethe(reorder=False)
BEST_CASE = np.array([[1.0, 1, 0], [1, 1, 0], [0, 0, 1]])
WORST_CASE = circulant([1.0, 0, 1])
NO_DIAGONAL = 1 - np.eye(3)


def eigenvalue_error(rng, count):
    """The most that log perm_MB, from random messages, differs from the log of the eigenvalue."""
    stack = np.exp(random_logs(rng, count, 3))
    passed = permanent(stack, ModifiedBethe(reorder=False, init="random", rng=rng)).log_value
    return abs(passed - np.log([transfer_eigenvalue(matrix) for matrix in stack])).max()


def least_curvature(rng, count):
    space = polytope(3)
    return min(space.least_curvature(space.random_point(rng)) for _ in range(count))


def eta_range(rng, count):
    stack = np.exp(random_logs(rng, count, 3))
    etas = np.array([eta(stack), eta(stack, AS_GIVEN)])
    return etas.min(), etas.max()


def propositions(rng, matrices=1000, points=500, trials=20_000):
    error, curvature = eigenvalue_error(rng, matrices), least_curvature(rng, points)
    low, high = eta_range(rng, trials)
    require(error < 1e-6, "perm_MB is the transfer matrix's largest eigenvalue")
    require(curvature > -1e-9, "the free energy is convex at n = 3")
    require(low > -1e-6 and high < 1 / 3 + 1e-6, "η lies between 0 and 1/3 at n = 3")
    require(np.allclose([eta(BEST_CASE), eta(WORST_CASE)], [0, 1 / 3]), "both ends are reached")
    return {
        "eigenvalue_count": matrices,
        "eigenvalue_error": at_most(error),
        "convex_points": points,
        "convex_error": at_most(-curvature),
        "range_count": trials,
        "range_low": f"{abs(low):.4f}",
        "range_high": f"{high:.4f}",
        "best_case": latex(BEST_CASE),
        "worst_case": latex(WORST_CASE),
    }


def first_marginal(matrix, damping, seed, sweeps):
    """The belief that the first row takes the second column, sweep by sweep."""
    run = parallel_sweeps(matrix, damping=damping, init="random", rng=seed)
    return np.array([step.beliefs.marginals[0, 1] for step in itertools.islice(run, sweeps + 1)])


def oscillation(rng):
    made, axes = figure(
        "Undamped parallel sweeps oscillate, and damped ones settle", 2, sharey=True
    )
    seed, serial = rng.integers(2**32), []
    cases = [
        ("identity plus a cyclic shift", WORST_CASE, 3),
        ("ones off the diagonal", NO_DIAGONAL, 6),
    ]
    for panel, (title, matrix, period) in zip(axes, cases, strict=True):
        plain, damped = (first_marginal(matrix, damping, seed, 1000) for damping in (0.0, 0.5))
        require(np.ptp(plain[-period:]) > 0.05, "undamped sweeps still oscillate after 1,000")
        require(np.allclose(plain[-period:], plain[-2 * period : -period]), "they are periodic")
        require(np.ptp(damped[200:]) < 1e-8, "damped sweeps settle")
        panel.plot(plain[:41], ".-", color=ORANGE, lw=1, label="undamped")
        panel.plot(damped[:41], color=BLUE, lw=2, label="damping 0.5")
        panel.set(title=title, xlabel="parallel sweep", ylim=(0, 1))
        serial.append(permanent(matrix, ModifiedBethe(reorder=False, init="random", rng=seed)))
        require(abs(serial[-1].log_value) < 1e-6, "the product's own sweeps reach perm_MB = 1")
    axes[0].set_ylabel("belief that row 0 takes column 1")
    made.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return {"oscillation": made, "oscillation_sweeps": " and ".join(str(r.sweeps) for r in serial)}
