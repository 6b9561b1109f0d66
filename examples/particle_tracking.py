"""Measure diffusion from frames of identical particles, without deciding which is which."""

import argparse
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import newton
from scipy.spatial import KDTree

import matperm

METHODS = {name: name for name in ("modified_bethe", "bethe", "loop_corrected")}
METHODS["auto"] = matperm.Auto(seconds=1)


def move_weights(before, after, variance, leave=-np.inf, arrive=-np.inf):
    """``variance`` is that of a step along each axis: 2 D Δt."""
    unmatched = {"log_unmatched_rows": leave, "log_unmatched_cols": arrive}
    return matperm.Weights.from_points(before, after, np.sqrt(variance), **unmatched)


def information(weights, variance):
    """The curvature of the log likelihood in the log of the variance."""
    slopes, pairs = weights.matrix.copy(), weights.matrix.copy()
    slopes.data, pairs.data[:] = -slopes.data - np.log(2 * np.pi * variance) - 1, 1
    found = matperm.moments(weights, [slopes, pairs], "loop_corrected")
    return found.mean.sum() - found.covariance[0, 0]


def likely_moves(before, after, weights, method):
    """The moves, and their probabilities given both frames."""
    pairs = matperm.permanent(weights, method, marginals=True).marginals.tocoo()
    return after[pairs.col] - before[pairs.row], pairs.data


def most_likely_variance(before, after, method, guess):
    """The permanent is largest where the variance equals the mean square move that it implies."""

    def slope(log_variance):
        weights = move_weights(before, after, np.exp(log_variance))
        moves, chances = likely_moves(before, after, weights, method)
        return np.log(np.average(moves**2, axis=0, weights=chances).mean()) - log_variance

    return np.exp(newton(slope, np.log(guess), x1=np.log(1.2 * guess), tol=0.03))


def scene(n, step, rng):
    """Two frames of n particles at unit density, and the variance of their true steps."""
    before, moves = np.sqrt(n) * rng.random((n, 2)), step * rng.standard_normal((n, 2))
    return before, rng.permutation(before + moves), np.mean(moves**2)


def recovered_shares(before, after, truth, names=METHODS):
    """Each estimate of the variance, over the true one."""
    matched = after[matperm.best(move_weights(before, after, truth)).columns[0]]
    found = {"best matching": (variance := np.mean((matched - before) ** 2))}
    for name in names:
        found[name] = variance = most_likely_variance(before, after, METHODS[name], variance)
    return {name: variance / truth for name, variance in found.items()}


def fit_table(table, method=METHODS["auto"]):
    """Fit a table with columns frame, x and y by EM. A share of the particles come and go."""
    frame, places = np.asarray(table["frame"]), np.c_[table["x"], table["y"]]
    numbers = np.intersect1d(frame, frame - 1)
    if not (frames := [(places[frame == k], places[frame == k + 1]) for k in numbers]):
        raise ValueError("the table needs two frames with consecutive numbers")
    total = sum(len(before) for before, _ in frames)
    density = total / len(frames) / np.ptp(places, axis=0).prod()
    nearest = np.concatenate([KDTree(after).query(before)[0] for before, after in frames])
    variance, drift, turnover = np.median(nearest**2), 0, 0.1
    for _ in range(500):
        unmatched = np.log([turnover / (1 - turnover), turnover * density])
        weights = [move_weights(one + drift, other, variance, *unmatched) for one, other in frames]
        found = [likely_moves(*pair, w, method) for pair, w in zip(frames, weights, strict=True)]
        moves, chances = map(np.concatenate, zip(*found, strict=True))
        drift, turnover = chances @ moves / chances.sum(), max(1 - chances.sum() / total, 1e-6)
        last, variance = variance, (chances @ (moves - drift) ** 2).mean() / chances.sum()
        if abs(variance / last - 1) < 1e-3:
            error = sum(information(w, last) for w in weights) ** -0.5
            return SimpleNamespace(variance=variance, error=error, drift=drift, turnover=turnover)
    raise RuntimeError(f"the fit had not settled; the variance reached {variance}")


def report_bias(picture):
    before, after, truth = scene(5000, 0.3, np.random.default_rng(0))
    shares = recovered_shares(before, after, truth, ["modified_bethe", "loop_corrected"])
    print("5,000 particles at step 0.3:", ", ".join(f"{k} {v:.3f}" for k, v in shares.items()))
    found = shares["loop_corrected"] * truth
    error = found * information(move_weights(before, after, found), found) ** -0.5
    print(f"D = {found / 2:.4f} ± {error / 2:.4f}, and the true D is {0.3**2 / 2:.4f}")
    steps, rng = [0.2, 0.4, 0.7, 1.0], np.random.default_rng(0)
    shares = [recovered_shares(*scene(2000, step, rng)) for step in steps]
    figure, axes = plt.subplots(figsize=(6.4, 4), layout="constrained")
    axes.axhline(1, color="0.7", linewidth=1)
    print(f"{'step':15}", *(f"{step:5.1f}" for step in steps))
    for name in reversed(shares[0]):
        print(f"{name:15}", *(f"{share[name]:5.2f}" for share in shares))
        axes.plot(steps, [share[name] for share in shares], "o-", label=name)
    axes.set(xlabel="step, in mean spacings", ylabel="estimated D / true D", ylim=(0, None))
    axes.set(title="Diffusion of 2,000 particles, from two frames", xticks=steps)
    axes.legend()
    figure.savefig(picture)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", help="a CSV file with columns frame, x and y, to fit instead")
    parser.add_argument("--picture", default="particle_tracking.png")
    options = parser.parse_args()
    if options.table:
        table = np.genfromtxt(options.table, delimiter=",", names=True, encoding="utf-8-sig")
        fit = fit_table(table)
        print(f"D = {fit.variance / 2:.4g} square units a frame, ± {fit.error:.1%}")
        print(f"drift ({fit.drift[0]:.3g}, {fit.drift[1]:.3g}), turnover {fit.turnover:.1%}")
    else:
        report_bias(options.picture)
