"""Searches for counterexamples: a false local minimum, or a break in perm_B <= perm_MB <= perm."""

import functools
import math

import numpy as np

from matperm import Bethe, ModifiedBethe, permanent
from matperm.theory import free_energy, reordered
from reproduce.climb import ROUGH, climb, last_iterate, random_logs, value_and_gradient
from reproduce.minimise import local_minimum
from reproduce.page import at_most, require, table
from reproduce.polytope import polytope

# A difference in the log below this is within the tolerance of the methods.
TOLERANCE = 1e-6
_INSET = 1e-6


def trial_matrices(rng, count, n):
    """Draw random matrices, and reorder every other one."""
    stack = np.exp(random_logs(rng, count, n))
    stack[::2] = [reordered(matrix) for matrix in stack[::2]]
    return stack


def descent_gaps(rng, n, count, starts):
    """Return by ``[matrix, start]`` how far above message passing a direct descent ends."""
    space, stack = polytope(n), trial_matrices(rng, count, n)
    points = [space.inside(space.random_vertex(rng), _INSET) for _ in range(10 * starts)]
    points += [space.random_point(rng) for _ in range(5 * starts)]
    ends = [
        [free_energy(matrix, local_minimum(matrix, start)) for start in rng.choice(points, starts)]
        for matrix in stack
    ]
    return np.array(ends) + permanent(stack, ModifiedBethe(reorder=False)).log_value[:, None]


def threshold_gaps(rng, n, count):
    """Compare likewise from beside a best assignment that is barely the minimum, or barely not.

    A vertex that still held descent after a better point had appeared would show here.
    """
    space, gaps = polytope(n), []
    for matrix in map(reordered, np.exp(random_logs(rng, count, n))):
        # At spectral radius 1, the Bethe free energy's minimum leaves the vertex.
        others = matrix / matrix.diagonal()[:, None] - np.eye(n)
        others *= rng.uniform(0.6, 1.3) / abs(np.linalg.eigvals(others)).max()
        columns = rng.permutation(n)
        shuffled = (np.eye(n) + others)[:, columns.argsort()]
        end = local_minimum(shuffled, space.inside(space.permutation(columns), _INSET))
        passed = permanent(shuffled, ModifiedBethe(reorder=False)).log_value
        gaps.append(free_energy(shuffled, end) + passed)
    return np.array(gaps)


def restart_gaps(rng, n, count, starts):
    """Return by ``[start, matrix]`` how a random or a vertex start changes the result.

    A run that does not converge gives NaN.
    """
    stack, logs = trial_matrices(rng, count, n), []
    for init in ["uniform"] + [rng.permutation(n) if k % 2 else "random" for k in range(starts)]:
        method = ModifiedBethe(reorder=False, init=init, rng=rng)
        result = last_iterate(stack, method)
        logs.append(np.where(result.sweeps < method.max_sweeps, result.log_value, np.nan))
    return logs[0] - np.array(logs[1:])


def false_minima(rng):
    def row(name, n, count, gaps):
        gap = np.nanmax(abs(gaps))
        require(gap < TOLERANCE, f"{name} at n = {n} always ends at one value (off by {gap:.1g})")
        return name, n, count, gaps.size // count, np.isnan(gaps).sum(), at_most(gap)

    sizes = {3: 30, 4: 200, 5: 80, 6: 15}
    rows = [row("descent", n, count, descent_gaps(rng, n, count, 6)) for n, count in sizes.items()]
    rows += [row("descent at the threshold", n, 300, threshold_gaps(rng, n, 300)) for n in (4, 5)]
    rows += [row("message passing", n, 200, restart_gaps(rng, n, 200, 6)) for n in (4, 5, 6, 8, 12)]
    header = ["by", "n", "matrices", "starts each", "failed runs", "the rest agree to"]
    return {"minima_table": table(header, rows)}


def _share(reorder, sign, logs):
    """Return ``sign`` times η_MB / η_B. A plain difference would climb to where both are 0."""
    methods = ("exact", ModifiedBethe(reorder=reorder, **ROUGH), Bethe(**ROUGH))
    (exact, ours, bethe), slopes = zip(*(value_and_gradient(logs, m) for m in methods), strict=True)
    whole = abs(exact - bethe) + 0.01
    share = (exact - ours) / whole
    return sign * share, sign * (slopes[0] - slopes[1] - share * (slopes[0] - slopes[2])) / whole


def order_margins(stack, reorder):
    """Return log(perm_MB / perm_B) and log(perm / perm_MB), both conjectured to be at least 0."""
    methods = (Bethe(), ModifiedBethe(reorder=reorder), "exact")
    return np.diff([permanent(stack, method).log_value for method in methods], axis=0)


def order_search(rng, n, count, starts):
    """The least of each margin, with and without reordering, over random matrices and climbs."""
    least = np.full(2, math.inf)
    for reorder in True, False:
        stacks = [np.exp(random_logs(rng, count, n))]
        for sign in 1, -1:
            objective = functools.partial(_share, reorder, sign)
            stacks.append(climb(random_logs(rng, starts, n), objective))
        least = np.minimum(least, order_margins(np.concatenate(stacks), reorder).min(axis=1))
    return least


def order(rng, sizes=range(4, 13), count=2000, starts=15):
    least = np.min([order_search(rng, n, count, starts) for n in sizes], axis=0)
    require(least.min() > -TOLERANCE, f"perm_B <= perm_MB <= perm (least margins {least})")
    return {
        "order_count": 2 * count * len(sizes),
        "order_climbs": 4 * starts * len(sizes),
        "order_lower": at_most(-least[0]),
        "order_upper": at_most(-least[1]),
    }
