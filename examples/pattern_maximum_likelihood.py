"""Estimate a distribution's shape and entropy from a sample too small to show every symbol."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import entropy

import matperm

SYMBOLS, DRAWS = 100, 150
SHAPES = {
    "uniform": np.ones(SYMBOLS),
    "two levels": np.repeat([5.0, 1.0], [SYMBOLS // 5, SYMBOLS - SYMBOLS // 5]),
    "Zipf": 1 / np.arange(1, SYMBOLS + 1),
}


def pattern_maximum_likelihood(counts, method="bethe"):
    """For each row of counts, the sorted probabilities under which it is likeliest in any order.

    A row is in falling order, with a zero for each unseen symbol. Its likelihood is the permanent
    of ``p[i] ** counts[j]``, and each EM step gives ``p[i]`` its expected count.
    """
    # Equal probabilities would stay equal, so start with all of them different.
    p, last = (counts + 0.5) * np.linspace(1.2, 0.8, counts.shape[1]), -np.inf
    while True:
        p /= p.sum(axis=1, keepdims=True)
        logs = [np.outer(np.log(one), row[row > 0]) for one, row in zip(p, counts, strict=True)]
        weights = matperm.Weights.stack(matperm.Weights(each, log=True) for each in logs)
        result = matperm.permanent(weights, method, marginals=True)
        if np.mean(result.log_value - last) < 1e-3:
            return -np.sort(-p)
        p = np.einsum("sij,sj->si", result.marginals, counts[:, : weights.shape[-1]])
        last = result.log_value


def estimates(p, samples, rng):
    """For each estimator, one row of sorted probabilities for each sample."""
    counts = -np.sort(-rng.multinomial(DRAWS, p, samples))
    return {"plug-in": counts / DRAWS, "pattern ML": pattern_maximum_likelihood(counts)}


def main(picture):
    rng, ranks = np.random.default_rng(0), np.arange(1, SYMBOLS + 1)
    figure, panels = plt.subplots(1, 3, figsize=(9.6, 3.4), sharey=True, layout="constrained")
    print(f"{'':23}entropy in nats  distance from the sorted truth")
    for axes, (shape, heights) in zip(panels, SHAPES.items(), strict=True):
        p = heights / heights.sum()
        print(f"{shape:11}{'truth':12}{entropy(p):.2f}")
        axes.step(ranks, p, where="mid", color="0.75", linewidth=4, label="truth")
        for name, found in estimates(p, 10, rng).items():
            entropies, distance = entropy(found, axis=1), np.abs(found - p).sum(axis=1).mean() / 2
            print(f"{'':11}{name:12}{entropies.mean():.2f} ± {entropies.std():.2f}{distance:10.2f}")
            axes.step(ranks, found[0], where="mid", label=name)
        axes.set(title=shape, xlabel="rank", yscale="log", ylim=(1e-3, 0.3))
    panels[0].set(ylabel="probability")
    panels[0].legend()
    figure.savefig(picture)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", default="pattern_maximum_likelihood.png")
    main(parser.parse_args().picture)
