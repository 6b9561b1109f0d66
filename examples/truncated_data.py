"""Test for dependence when each value could be seen only inside its own window."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import rankdata, zscore

import matperm


def survey(n, trend, rng):
    """Values that rise by ``trend`` with distance, seen through a window that rises with it too."""
    distance = rng.random(20 * n)
    y = trend * distance + rng.standard_normal(distance.size)
    lower, upper = 2 * distance - 2.5, 2 * distance + 0.5
    seen = np.flatnonzero((lower <= y) & (y <= upper))[:n]
    return y[seen], lower[seen], upper[seen]


def p_value(observed, null):
    """Two-sided. The observed order counts as one more draw."""
    tail = min((null >= observed).sum(), (null <= observed).sum())
    return min(1.0, 2 * (tail + 1) / (null.size + 1))


def compare(y, lower, upper, rng, draws=1999):
    """For each kind of shuffle, Spearman's correlation of y with ``lower``, and its null draws."""
    observable = (lower[:, None] <= y) & (y <= upper[:, None])
    if not observable.diagonal().all():
        raise ValueError(f"object {observable.diagonal().argmin()} lies outside its own window")
    anyhow = rng.permuted(np.tile(np.arange(y.size), (draws, 1)), axis=1)
    # These are uniform among the permutations that leave every value inside its new window.
    inside = matperm.sample(observable, draws, matperm.Auto(seconds=2), rng=rng).columns
    ranks, other = zscore(rankdata(y)), zscore(rankdata(lower)) / y.size
    shuffles = {"any shuffle": anyhow, "observable shuffles": inside}
    return {name: (ranks @ other, ranks[orders] @ other) for name, orders in shuffles.items()}


def report(title, data, panels, rng):
    (y, lower, upper), (left, right) = data, panels
    order = np.argsort(lower)
    left.vlines(np.arange(y.size), lower[order], upper[order], color="0.85", linewidth=1)
    left.plot(y[order], ".", color="black", markersize=4)
    left.set(title=title, xlabel="objects, by lower limit", ylabel="y, in its window")
    for name, (observed, null) in compare(y, lower, upper, rng).items():
        p = p_value(observed, null)
        print(f"{title}, {name}: correlation {observed:.3f}, null {null.mean():.3f}, p = {p:.3g}")
        right.hist(null, 30, density=True, label=f"{name}: p = {p:.2g}")
    right.axvline(observed, ymax=0.68, color="black", linewidth=1, label="observed")
    right.set(xlabel="rank correlation", ylabel="density", ylim=(0, 1.5 * right.get_ylim()[1]))
    right.legend(loc="upper left")


def main(table, picture):
    rng = np.random.default_rng(0)
    if table:
        columns = np.genfromtxt(table, delimiter=",", names=True, encoding="utf-8-sig")
        cases = {"Table": (columns["y"], columns["lower"], columns["upper"])}
    else:
        cases = {"No trend": survey(200, 0, rng), "A real trend": survey(200, 1.5, rng)}
    figure = plt.figure(figsize=(8.4, 3 * len(cases)), layout="constrained")
    rows = figure.subplots(len(cases), 2, squeeze=False)
    for (title, data), panels in zip(cases.items(), rows, strict=True):
        report(title, data, panels, rng)
    figure.savefig(picture)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", help="a CSV file with columns y, lower and upper")
    parser.add_argument("--picture", default="truncated_data.png")
    options = parser.parse_args()
    main(options.table, options.picture)
