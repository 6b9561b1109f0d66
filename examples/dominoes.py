"""Count the domino tilings of a board, exactly and by estimate, against Kasteleyn's formula."""

import argparse

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
from matplotlib.patches import Rectangle

import matperm


def log_kasteleyn(side):
    """The log of the number of tilings, for an even side."""
    terms = 4 * np.cos(np.pi * np.arange(1, side // 2 + 1) / (side + 1)) ** 2
    return np.log(np.add.outer(terms, terms)).sum()


def estimated_ratio(side, seconds=3):
    """The estimate and the ends of its 95% interval, each over the true count."""
    result = matperm.permanent(
        nx.grid_2d_graph(side, side), matperm.Estimate(seconds=seconds, rng=0)
    )
    return np.exp(np.array([result.log_value, *result.log_interval]) - log_kasteleyn(side))


def draw_tiling(axes, side):
    tiling = matperm.sample(nx.grid_2d_graph(side, side), 1, rng=0).to_frame()
    for one, other in zip(tiling["row"], tiling["column"], strict=True):
        width, height = np.abs(np.subtract(one, other)) + 1
        colour = "C0" if width > height else "wheat"
        axes.add_patch(Rectangle(np.minimum(one, other), width, height, fc=colour, ec="white"))
    axes.set(xlim=(0, side), ylim=(0, side), aspect=1, title=f"A random {side}×{side} tiling")
    axes.set_axis_off()


def main(picture):
    for side in (4, 8, 12, 16):
        tilings, formula = matperm.count(nx.grid_2d_graph(side, side)), np.exp(log_kasteleyn(side))
        print(f"{side}×{side}: {tilings} tilings; Kasteleyn {formula:.10g}")
    sides = [16, 24, 32, 40, 48]
    ratios = np.array([estimated_ratio(side) for side in sides])
    for side, (ratio, low, high) in zip(sides, ratios, strict=True):
        power = log_kasteleyn(side) / np.log(10)
        print(f"{side}×{side}: 10^{power:.1f} tilings; ratio {ratio:.3f} ({low:.3f} to {high:.3f})")
    figure, (left, right) = plt.subplots(1, 2, figsize=(8.4, 3.8), layout="constrained")
    draw_tiling(left, 16)
    right.axhline(1, color="0.7", linewidth=1)
    right.errorbar(sides, ratios[:, 0], np.abs(ratios[:, 1:].T - ratios[:, 0]), fmt="o", capsize=4)
    right.set(xlabel="side of the board", ylabel="estimate / Kasteleyn's count", xticks=sides)
    right.set(title="Estimates, with 95% intervals")
    figure.savefig(picture)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", default="dominoes.png")
    main(parser.parse_args().picture)
