"""Infinite-swap replica exchange: where each path would be after endless swap moves."""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import matperm


def staircase(n, rng):
    """Path i's weight in ensemble j: positive up to the last interface that it crosses, then 0."""
    reach = np.sort(np.minimum(np.arange(n) + 1 + rng.geometric(0.15, n), n))
    return np.where(np.arange(n) < reach[:, None], rng.integers(1, 100, (n, n)), 0)


def after_swaps(weights, swaps, rng):
    """The share of the time that each path spends in each ensemble, over Metropolis swap moves."""
    n, w = len(weights), weights.tolist()
    place, since, stay = list(range(n)), [0] * n, np.zeros((n, n))
    moves = zip(*rng.integers(n, size=(2, swaps)).tolist(), rng.random(swaps).tolist(), strict=True)
    for now, (a, b, chance) in enumerate(moves):
        if chance * w[a][place[a]] * w[b][place[b]] < w[a][place[b]] * w[b][place[a]]:
            for path in (a, b):
                stay[path, place[path]] += now - since[path]
                since[path] = now
            place[a], place[b] = place[b], place[a]
    stay[np.arange(n), place] += swaps - np.array(since)
    return stay / swaps


def main(picture):
    rng = np.random.default_rng(0)
    weights = staircase(30, rng)
    exact = matperm.permanent(weights, "exact", marginals=True).marginals
    swaps = [10**power for power in range(2, 7)]
    errors = [np.abs(after_swaps(weights, count, rng) - exact).max() for count in swaps]
    for count, error in zip(swaps, errors, strict=True):
        print(f"{count:>9,} swap moves: largest error {error:.3f}")
    figure, (*maps, last) = plt.subplots(1, 3, figsize=(10.5, 3.2), layout="constrained")
    shown = {"Weights": weights, "Swap probabilities": exact}
    for axes, (title, values) in zip(maps, shown.items(), strict=True):
        figure.colorbar(axes.imshow(np.ma.masked_where(weights == 0, values)), ax=axes)
        axes.set(title=title, xlabel="ensemble", ylabel="path")
    last.loglog(swaps, errors, "o-")
    last.set(title="Finite swapping", xlabel="swap moves", ylabel="largest error in a probability")
    figure.savefig(picture)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", default="replica_exchange.png")
    main(parser.parse_args().picture)
