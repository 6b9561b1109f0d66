"""The pictures on the theory page."""

import itertools

import numpy as np

from reproduce.page import BLUE, GREEN, GREY, ORANGE, figure


def _box(axes, place, text, colour, size=11):
    style = {"boxstyle": "square,pad=0.35", "facecolor": "white", "edgecolor": colour, "lw": 2}
    axes.text(*place, text, ha="center", va="center", fontsize=size, bbox=style)


def factor_graphs(n=4):
    made, (plain, joined) = figure("The Bethe and modified Bethe factor graphs at n = 4", 2)
    for row, col in itertools.product(range(n), repeat=2):
        colour = BLUE if row == col else ORANGE if {row, col} == {0, 1} else GREY
        plain.plot([0, 1], [-row, -col], color=colour, lw=0.8 if colour == GREY else 2.5)
    for line in range(n):
        _box(plain, (0, -line), f"row {line}", BLUE)
        _box(plain, (1, -line), f"column {line}", BLUE)
    plain.set(title="Bethe: an edge for each entry", xlim=(-0.4, 1.4), ylim=(0.5 - n, 0.5))

    corners = np.array([[-1, 0.62], [1, 0.62], [0, -1.1], [0, -0.05]])
    for i, j in itertools.combinations(range(n), 2):
        colour = ORANGE if (i, j) == (0, 1) else GREY
        joined.plot(*corners[[i, j]].T, color=colour, lw=0.8 if colour == GREY else 2.5)
        weights = rf"$\theta_{{{i}{j}}},\ \theta_{{{j}{i}}}$"
        _box(joined, corners[[i, j]].mean(axis=0), weights, GREEN, 9)
    for node, corner in enumerate(corners):
        _box(joined, corner, rf"node {node}: $\theta_{{{node}{node}}}$", BLUE, 10)
    joined.set(title="modified Bethe: an edge for each pair", xlim=(-1.4, 1.4), ylim=(-1.3, 0.85))
    for axes in plain, joined:
        axes.set_axis_off()
    return made


def pictures(rng):
    return {"factor_graphs": factor_graphs()}
