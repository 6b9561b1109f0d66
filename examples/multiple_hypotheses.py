"""Follow targets through clutter by keeping several hypotheses about all their detections."""

import argparse
import heapq
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np

import matperm

TARGETS, SCANS, SIDE = 5, 20, 25
NOISE, KICK = 0.3, 0.1  # The standard deviations of a detection, and of a change in velocity
DETECTION, CLUTTER = 0.85, 0.05  # A target's chance of being seen; false detections a unit area
# An alpha-beta filter's two gains, and the spread of its errors, with room for missed scans.
ALPHA, BETA, SIGMA = 0.57, 0.22, 0.55
UNMATCHED = {
    "log_unmatched_rows": np.log((1 - DETECTION) / DETECTION),
    "log_unmatched_cols": np.log(CLUTTER),
}


class Hypothesis(NamedTuple):
    log_weight: float
    path: list[np.ndarray]  # The targets' places at each scan
    velocities: np.ndarray


def scene(rng):
    """The targets' paths, and each scan's detections."""
    velocities = np.cumsum(rng.normal(0, KICK, (SCANS, TARGETS, 2)), axis=0)
    paths = rng.uniform(-SIDE / 4, SIDE / 4, (TARGETS, 2)) + np.cumsum(velocities, axis=0)
    scans = []
    for places in paths[1:]:
        seen = rng.normal(places, NOISE)[rng.random(TARGETS) < DETECTION]
        false = rng.uniform(-SIDE, SIDE, (rng.poisson(CLUTTER * 4 * SIDE**2), 2))
        scans.append(np.vstack([seen, false]))
    return paths, scans


def children(parent, detections, kept):
    """The likeliest ways to go on from one hypothesis."""
    predicted = parent.path[-1] + parent.velocities
    found = matperm.best(
        matperm.Weights.from_points(predicted, detections, SIGMA, **UNMATCHED), kept
    )
    for columns, log_weight in zip(found.columns, found.log_weights, strict=True):
        errors = np.where(columns.mask[:, None], 0, detections[columns.filled()] - predicted)
        path = [*parent.path, predicted + ALPHA * errors]
        yield Hypothesis(parent.log_weight + log_weight, path, parent.velocities + BETA * errors)


def track(start, scans, kept):
    """The paths under the likeliest hypothesis at the end."""
    hypotheses = [Hypothesis(0.0, [start], np.zeros_like(start))]
    for detections in scans:
        candidates = (
            child for parent in hypotheses for child in children(parent, detections, kept)
        )
        hypotheses = heapq.nlargest(kept, candidates, key=lambda child: child.log_weight)
    return np.array(hypotheses[0].path)


def share_kept(scenes, kept):
    """The share of the tracks that end on their own targets."""
    errors = [track(paths[0], scans, kept)[-1] - paths[-1] for paths, scans in scenes]
    return np.mean(np.linalg.norm(errors, axis=-1) < 3 * SIGMA)


def main(picture):
    rng, counts = np.random.default_rng(0), [1, 2, 5, 15]
    scenes = [scene(rng) for _ in range(20)]
    shares = [share_kept(scenes, kept) for kept in counts]
    for kept, share in zip(counts, shares, strict=True):
        print(f"{kept:2} hypotheses: {share:.0%} of the tracks end on their targets")
    figure, (left, right) = plt.subplots(1, 2, figsize=(8.4, 3.8), layout="constrained")
    paths, scans = scenes[0]
    left.plot(*paths.transpose(2, 0, 1), color="0.8", linewidth=5)[0].set(label="truth")
    for kept, colour in ((1, "C1"), (15, "C0")):
        lines = left.plot(*track(paths[0], scans, kept).transpose(2, 0, 1), color=colour)
        lines[0].set(label=f"{kept} kept")
    left.set(title="The first scene", aspect=1)
    left.legend()
    right.semilogx(counts, shares, "o-")
    right.set_xticks(counts, counts)
    right.set(xlabel="hypotheses kept", ylabel="tracks that end on their targets", ylim=(0, 1))
    figure.savefig(picture)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", default="multiple_hypotheses.png")
    main(parser.parse_args().picture)
