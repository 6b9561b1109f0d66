"""Section V: the polytope and the free energy above n = 3."""

import itertools
from fractions import Fraction

import numpy as np
from scipy.special import entr

from matperm import ModifiedBethe, permanent
from matperm.theory import (
    Beliefs,
    eta,
    exact_ratio,
    fixed_point,
    free_energy,
    free_energy_by_sweep,
    parallel_sweeps,
    reordered,
)
from reproduce.page import BLUE, GREEN, GREY, ORANGE, at_most, figure, require, table
from reproduce.polytope import as_fractions, denominator, polytope

# Each row's column, for the cycles 0→1→2→3→0 and 0→2→1→3→0.
SQUARE, CROSSED = (1, 2, 3, 0), (2, 3, 1, 0)
PENTAGON, PENTAGRAM, IDENTITY = (1, 2, 3, 4, 0), (2, 3, 4, 0, 1), (0, 1, 2, 3, 4)
# A fixed point counts as interior when every state has at least this belief.
_INTERIOR = 1e-7


def concave_line(inset):
    """Return, in Fractions, the midpoint of two 4-cycles and the direction that joins them."""
    space = polytope(4)
    first, second = (as_fractions(space.permutation(cycle)) for cycle in (SQUARE, CROSSED))
    return (1 - inset) * (first + second) / 2 + inset * as_fractions(space.centre), second - first


def negative_curvature(rng):
    space, fields = polytope(4), {}
    for name, inset in ("boundary", Fraction(0)), ("inside", Fraction(1, 100)):
        point, direction = concave_line(inset)
        curvature = space.exact_curvature(point, direction)
        is_feasible = all(space.contains_exactly(point + s * direction / 4) for s in (-1, 0, 1))
        require(is_feasible and curvature < 0, "the free energy is not convex at n = 4")
        fields[f"curvature_{name}"] = f"{float(curvature):.4g}"
    return fields


def fractional_vertices(rng, n, count):
    """Solve ``count`` linear programs, and keep the fractional solutions, as Fractions."""
    found = [as_fractions(polytope(n).random_vertex(rng)) for _ in range(count)]
    return [vertex for vertex in found if denominator(vertex) > 1]


def fractional_vertex(rng, count=200):
    found = {n: fractional_vertices(rng, n, count) for n in (3, 4, 5)}
    for n, vertices in found.items():
        require(vertices and all(map(polytope(n).is_exact_vertex, vertices)), "each is a vertex")
    space, shown = polytope(4), max(found[4], key=denominator)
    by_node = [
        ", ".join(
            f"({col}, {row}): {belief}"
            for (i, col, row), belief in zip(space.states, shown, strict=True)
            if i == node and belief
        )
        for node in range(4)
    ]
    counts = [
        [n, len(vertices), ", ".join(map(str, sorted(set(map(denominator, vertices)))))]
        for n, vertices in found.items()
    ]
    return {
        "vertex_programs": count,
        "vertex_counts": table(["n", "fractional", "denominators"], counts),
        "vertex": table(["node", "states and their beliefs"], enumerate(by_node)),
    }


def is_interior(beliefs):
    return beliefs.nodes[beliefs.states(len(beliefs.nodes))].min() > _INTERIOR


def lemma_errors(rng, n, count):
    """Measure the lemma's error in η on uniform matrices whose fixed point is interior."""
    stack = [reordered(matrix) for matrix in rng.random((count, n, n))]
    points = [fixed_point(matrix, tol=1e-11) for matrix in stack]
    return [
        abs(np.log2(exact_ratio(matrix, beliefs)) / n - eta(matrix))
        for matrix, beliefs in zip(stack, points, strict=True)
        if is_interior(beliefs)
    ]


def lemma(rng, count=100):
    errors = {n: lemma_errors(rng, n, count) for n in range(3, 9)}
    require(max(itertools.chain(*errors.values())) < 1e-6, "Lemma 1 gives η")
    require(not errors[3] and len(errors[4]) < count / 2, "small cases end on the boundary")
    rows = [[n, len(found), at_most(max(found)) if found else ""] for n, found in errors.items()]
    header = ["n", f"interior fixed points, of {count}", "η by the lemma is right to"]
    return {"lemma_table": table(header, rows)}


def along(matrix, start, end, shares):
    """The change in free energy on the straight line from one permutation toward another."""
    first, last = Beliefs.of_permutation(start).nodes, Beliefs.of_permutation(end).nodes
    values = [free_energy(matrix, Beliefs((1 - t) * first + t * last)) for t in (0, *shares)]
    return np.array(values[1:]) - values[0]


def parallel_energies(matrix, start, damping, sweeps):
    run = parallel_sweeps(matrix, damping=damping, init=start)
    return np.array([step.free_energy for step in itertools.islice(run, sweeps + 1)])


def escape_error(matrix, starts, sweeps=400):
    """How far from the usual value any run from these vertices ends, on either schedule."""
    ends = [parallel_energies(matrix, start, 0.5, sweeps)[-1] for start in starts]
    ends += [-permanent(matrix, ModifiedBethe(init=start)).log_value for start in starts]
    return abs(np.array(ends) + permanent(matrix, "modified_bethe").log_value).max()


def escape(rng):
    matrix = reordered(rng.uniform(0.2, 1, (5, 5)))
    error = escape_error(matrix, list(itertools.permutations(range(5))))
    require(error < 1e-6 and is_interior(fixed_point(matrix)), "every vertex start ends inside")
    shares = np.linspace(0, 1, 401)
    steep, gentle = (along(matrix, PENTAGON, end, shares) for end in (PENTAGRAM, IDENTITY))
    hill = 5 * (entr(shares) + entr(1 - shares))
    require(np.allclose(steep, shares * steep[-1] + hill), "one line is a hill of 5 h(t)")
    require(np.allclose(gentle, shares * gentle[-1]) and gentle[-1] < 0, "the other is straight")

    made, (lines, runs) = figure("The free energy near a vertex, and runs that start there", 2)
    lines.plot(shares, steep, color=ORANGE, label="toward the pentagram")
    lines.plot(shares, gentle, color=BLUE, label="toward the identity")
    lines.set(xlabel="share t of the way", ylabel="change in free energy", title="two lines")
    lines.legend(frameon=False)
    for damping, colour in (0.0, ORANGE), (0.5, GREEN):
        energies = parallel_energies(matrix, PENTAGON, damping, 40)
        runs.plot(energies, color=colour, label=f"parallel, damping {damping:g}")
    serial = free_energy_by_sweep(matrix, ModifiedBethe(init=PENTAGON))
    runs.plot(
        1 + np.arange(serial.size)[:40], serial[:40], color=BLUE, label="matperm's serial sweeps"
    )
    runs.axhline(serial[-1], color=GREY, ls=":", lw=1, label="the minimum")
    runs.set(xlabel="sweep", ylabel="free energy of the messages", title="three runs")
    runs.legend(frameon=False)
    tiny = np.array([1e-3, 1e-6, 1e-9])
    slopes = [along(matrix, PENTAGON, end, tiny) / tiny for end in (PENTAGRAM, IDENTITY)]
    rows = [[at_most(t), f"{a:.2f}", f"{b:.2f}"] for t, a, b in zip(tiny, *slopes, strict=True)]
    return {
        "escape": made,
        "escape_error": at_most(error),
        "escape_slopes": table(["t", "toward the pentagram", "toward the identity"], rows),
    }


def block_matrix(rng):
    matrix = np.kron(np.eye(6), np.ones((2, 2)))
    etas = [eta(matrix, method) for method in ("bethe", "modified_bethe")]
    require(np.allclose(etas, [0.5, 0]), "2 x 2 blocks of ones have η_B = 1/2 and η_MB = 0")
    return {"block_bethe": f"{etas[0]:.6f}", "block_ours": f"{abs(etas[1]):.6f}"}
