"""Measure diffusion from frames of identical particles, without deciding which is which."""

import argparse
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import newton
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import matperm

METHODS = {name: name for name in ("modified_bethe", "bethe", "loop_corrected")}
METHODS["auto"] = matperm.Auto(seconds=1)


class Motion(NamedTuple):
    variance: float  # Of a step along each axis: 2 D Δt
    drift: np.ndarray
    turnover: float  # The share of particles that leave, and are replaced, between frames
    error: float = np.nan  # The variance's relative standard error


def move_weights(before, after, variance, leave=-np.inf, arrive=-np.inf):
    unmatched = {"log_unmatched_rows": leave, "log_unmatched_cols": arrive}
    return matperm.Weights.from_points(before, after, np.sqrt(variance), **unmatched)


def information(weights, variance):
    """The curvature of the log likelihood in the log of the variance, near its maximum."""
    slopes = weights.matrix.copy()
    slopes.data = -slopes.data - np.log(2 * np.pi * variance) - 1
    pairs = weights.matrix.copy()
    pairs.data[:] = 1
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


def best_matching_variance(before, after):
    squares = cdist(before, after, "sqeuclidean")
    return -matperm.best(matperm.Weights(-squares, log=True)).log_weights[0] / (2 * len(before))


def recovered_shares(n, step, rng, names=METHODS):
    """Each estimate over the variance of the true steps, for n particles at unit density."""
    before, moves = np.sqrt(n) * rng.random((n, 2)), step * rng.standard_normal((n, 2))
    after = rng.permutation(before + moves)
    found = {"best matching": best_matching_variance(before, after)}
    for name in names:
        guess = found.get("modified_bethe", found["best matching"])
        found[name] = most_likely_variance(before, after, METHODS[name], guess)
    return {name: variance / np.mean(moves**2) for name, variance in found.items()}


def fit_table(table, method=METHODS["auto"]):
    """Fit a table with columns frame, x and y, in which particles come and go, by EM."""
    frame, places = np.asarray(table["frame"]), np.c_[table["x"], table["y"]]
    frames = [
        (places[frame == number], places[frame == number + 1])
        for number in np.intersect1d(frame, frame - 1)
    ]
    if not frames:
        raise ValueError("the table needs two frames with consecutive numbers")
    total = sum(len(before) for before, _ in frames)
    density = total / len(frames) / np.ptp(places, axis=0).prod()
    nearest = np.concatenate([KDTree(after).query(before)[0] for before, after in frames])
    motion = Motion(np.median(nearest**2), np.zeros(2), 0.1)
    for _ in range(500):
        variance, drift, turnover, _ = motion
        unmatched = np.log([turnover / (1 - turnover), turnover * density])
        shifted = [(before + drift, after) for before, after in frames]
        weights = [move_weights(*pair, variance, *unmatched) for pair in shifted]
        found = [likely_moves(*pair, w, method) for pair, w in zip(shifted, weights, strict=True)]
        moves, chances = map(np.concatenate, zip(*found, strict=True))
        shift = np.average(moves, axis=0, weights=chances)
        spread = np.average((moves - shift) ** 2, axis=0, weights=chances).mean()
        motion = Motion(spread, drift + shift, max(1 - chances.sum() / total, 1e-6))
        if abs(spread / variance - 1) < 1e-3:
            return motion._replace(error=sum(information(w, variance) for w in weights) ** -0.5)
    raise RuntimeError(f"the fit had not settled; it reached {motion}")


def report_table(path):
    motion = fit_table(np.genfromtxt(path, delimiter=",", names=True, encoding="utf-8-sig"))
    print(f"D = {motion.variance / 2:.4g} square units a frame, ± {motion.error:.1%}")
    print(f"drift ({motion.drift[0]:.3g}, {motion.drift[1]:.3g}), turnover {motion.turnover:.1%}")


def fit_scene(n, step, rng):
    """The diffusion constant of a simulated scene, and its standard error."""
    before = np.sqrt(n) * rng.random((n, 2))
    after = rng.permutation(rng.normal(before, step))
    guess = best_matching_variance(before, after)
    variance = most_likely_variance(before, after, "loop_corrected", guess)
    error = information(move_weights(before, after, variance), variance) ** -0.5
    return variance / 2, variance / 2 * error


def report_bias(picture):
    shares = recovered_shares(
        5000, 0.3, np.random.default_rng(0), ["modified_bethe", "loop_corrected"]
    )
    print("5,000 particles at step 0.3:", ", ".join(f"{k} {v:.3f}" for k, v in shares.items()))
    found, error = fit_scene(2000, 0.4, np.random.default_rng(0))
    print(f"step 0.4: D = {found:.4f} ± {error:.4f}, and the true D is {0.4**2 / 2:.4f}")
    steps, rng = [0.2, 0.4, 0.7, 1.0], np.random.default_rng(0)
    shares = [recovered_shares(2000, step, rng) for step in steps]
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
        report_table(options.table)
    else:
        report_bias(options.picture)
