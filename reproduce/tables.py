"""Tables I and II, and Figures 3 and 4: η on the paper's random matrices."""

import itertools
from typing import NamedTuple

import numpy as np

from matperm import Bethe, ModifiedBethe
from matperm.theory import eta
from reproduce.page import BLUE, GREY, ORANGE, figure, require, table

COLUMNS = [
    f"{what} $\\eta_{{\\rm {method}}}$" for what in ("mean", "max") for method in ("MB", "B")
]
# Vatedka and Vontobel (2020), in the order of COLUMNS.
TABLE_I = {
    2: (0.003, 0.42, 0.004, 0.43),
    3: (0.16, 0.38, 0.17, 0.39),
    4: (0.28, 0.34, 0.28, 0.35),
    6: (0.27, 0.28, 0.28, 0.28),
    12: (0.20, 0.20, 0.20, 0.20),
}
TABLE_II = {
    12: (0.01, 0.35, 0.08, 0.10),
    13: (0.02, 0.04, 0.08, 0.10),
    15: (0.03, 0.06, 0.08, 0.10),
}
NOISE = 0.05
PROBABILITIES = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
# Each rule makes a diagonal from a factor d, the rows' degrees and uniform numbers,
# and lists the values of d to try.
DIAGONALS = {
    "{}": (lambda d, degrees, u: d, (1, 2, 3, 4, 5, 6, 8, 10, 12, 15)),
    "{} × uniform on [0, 1]": (lambda d, degrees, u: d * u, (1, 2, 5, 10, 20, 50)),
    "{} × uniform on [1, 2]": (lambda d, degrees, u: d * (1 + u), (1, 2, 3, 5)),
    "{} × n": (lambda d, degrees, u: d * u.shape[-1], (0.25, 0.5, 1)),
    "1 + {} × degree": (lambda d, degrees, u: 1 + d * degrees, (0.5, 1, 2)),
}


class Setting(NamedTuple):
    """One reading of "a diagonal matrix plus the adjacency matrix of an Erdős–Rényi graph"."""

    directed: bool
    probability: float
    diagonal: str
    factor: float

    def draw(self, rng, count, n):
        edges = (rng.random((count, n, n)) < self.probability) * (1 - np.eye(n))
        if not self.directed:
            edges = np.triu(edges) + np.triu(edges).swapaxes(1, 2)
        rule = DIAGONALS[self.diagonal][0]
        edges[:, *np.diag_indices(n)] = rule(self.factor, edges.sum(axis=2), rng.random((count, n)))
        return edges

    def cells(self, rng, count):
        return np.array([summary(self.draw(rng, count, n)) for n in TABLE_II])

    def words(self):
        graph = "directed" if self.directed else "undirected"
        return graph, self.probability, self.diagonal.format(self.factor)


def noisy_blocks(rng, k, count):
    return np.kron(np.ones((k, k)), np.eye(12 // k)) + rng.uniform(0, NOISE, (count, 12, 12))


def summary(stack):
    """One row of a table. Three decimals of η need no tighter tolerance."""
    etas = np.array([eta(stack, method(tol=1e-5)) for method in (ModifiedBethe, Bethe)])
    return np.concatenate([etas.mean(axis=1), etas.max(axis=1)])


def _beside(first_column, ours, papers):
    rows = [
        [key, *(f"{a:.3f} ({b:.{3 if b < 0.01 else 2}f})" for a, b in zip(row, cells, strict=True))]
        for row, (key, cells) in zip(ours, papers.items(), strict=True)
    ]
    return table([first_column, *COLUMNS], rows)


def table_one(rng):
    ours = np.array([summary(noisy_blocks(rng, k, 1000)) for k in TABLE_I])
    miss = abs(ours - list(TABLE_I.values())).max()
    require(miss <= 0.015, "every cell of Table I is within 0.015")
    return {"table_one": _beside("k", ours, TABLE_I), "table_one_miss": f"{miss:.4f}"}


def table_two_misses(cells):
    """Use 11 of the paper's cells. The twelfth gives a mean above its own maximum."""
    return np.delete(abs(cells - list(TABLE_II.values())), 1)


def table_two(rng, screened=100, finalists=30):
    settings = [
        Setting(directed, probability, diagonal, factor)
        for directed, probability in itertools.product((False, True), PROBABILITIES)
        for diagonal, (_, factors) in DIAGONALS.items()
        for factor in factors
    ]

    def ranked(settings, count):
        results = [(setting, setting.cells(rng, count)) for setting in settings]
        return sorted(results, key=lambda result: np.square(table_two_misses(result[1])).sum())

    best = ranked([setting for setting, _ in ranked(settings, screened)[:finalists]], 1000)
    shown = [(*setting.words(), table_two_misses(cells)) for setting, cells in best[:5]]
    misses = table_two_misses(best[0][1])
    require(
        all(table_two_misses(cells).max() > 0.005 for _, cells in best),
        "no setting matches Table II to its two decimals",
    )
    return {
        "table_two": _beside("n", best[0][1], TABLE_II),
        "table_two_settings": len(settings),
        "table_two_screened": screened,
        "table_two_finalists": finalists,
        "table_two_matched": int((misses <= 0.005).sum()),
        "table_two_miss": f"{misses.max():.3f}",
        "table_two_diagonals": "\n".join(
            f"    - {name.format('d')}, for d = {', '.join(map(str, factors))}"
            for name, (_, factors) in DIAGONALS.items()
        ),
        "table_two_ranking": table(
            ["graph", "edge probability", "diagonal", "root mean square miss", "largest miss"],
            [[*words, f"{np.sqrt(np.mean(m**2)):.3f}", f"{m.max():.3f}"] for *words, m in shown],
        ),
    }


def three_ways(stack):
    """η with reordering, without it, and for Bethe."""
    return [eta(stack, way) for way in (ModifiedBethe(), ModifiedBethe(reorder=False), Bethe())]


def _plot_ways(axes, etas, title):
    names = ("modified Bethe, reordered", "modified Bethe, as given", "Bethe")
    styles = zip((BLUE, ORANGE, GREY), ("-", "--", ":"), strict=True)
    for values, name, (colour, dashes) in zip(etas, names, styles, strict=True):
        axes.ecdf(values, color=colour, ls=dashes, lw=2, label=f"{name}: mean {values.mean():.3f}")
    axes.set(xlabel="η (bits a row)", ylabel="share of matrices at or below", title=title)
    axes.set_xlim(-0.01, 0.51)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), frameon=False, fontsize=9)
    axes.figure.set_figheight(4.2)


def figure_three(rng, count=10_000):
    etas = three_ways(rng.random((count, 3, 3)))
    require(etas[0].mean() < etas[1].mean() < etas[2].mean(), "reordering helps at n = 3")
    made, axes = figure("The distribution of η at n = 3, with and without reordering")
    _plot_ways(axes, etas, "n = 3, entries uniform on [0, 1]")
    return {
        "figure_three": made,
        "figure_three_count": count,
        "figure_three_worse": f"{np.mean(etas[0] > etas[1] + 1e-6):.1%}",
    }


def figure_four(rng, count=1000):
    stack = noisy_blocks(rng, 2, count)
    shuffled = np.array([matrix[:, rng.permutation(12)] for matrix in stack])
    built, mixed = three_ways(stack), three_ways(shuffled)
    require(abs(built[0] - built[1]).max() < 1e-3, "reordering changes little as built")
    require(mixed[0].mean() < mixed[1].mean() / 10, "reordering helps after a shuffle")
    made, axes = figure("The distribution of η at n = 12, with and without reordering", 2)
    _plot_ways(axes[0], built, "n = 12, noisy 2 × 2 blocks, as built")
    _plot_ways(axes[1], mixed, "the same matrices, columns shuffled")
    return {"figure_four": made, "figure_four_count": count}
