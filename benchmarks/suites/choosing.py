"""Error against time.

This suite draws the plot in [Choosing a method](choosing.md). Errors are in the log, against the
exact method or Kasteleyn's formula; those of estimates are the root mean square over seeds. Times
are for one worker.
"""

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import families, known
from benchmarks.timing import Row, duration
from matperm import Auto, Estimate, Weights, bounds, permanent

ORDER = 3.2
PLOT = Path(__file__).parents[2] / "docs" / "images" / "error-against-time.png"
BUDGETS = 0.002, 0.01, 0.05, 0.25, 1.0
SEEDS = 4
# Exact answers are drawn at this error.
FLOOR = 1e-6
STYLES: dict[str, dict[str, Any]] = {
    "bethe": {"marker": "v", "color": "#E69F00"},
    "modified_bethe": {"marker": "^", "color": "#D55E00"},
    "loop_corrected": {"marker": "D", "color": "#CC79A7"},
    "bounds (their gap)": {"marker": "s", "color": "#999999"},
    "estimate": {"marker": "o", "color": "#0072B2", "linestyle": "-"},
    "auto": {"marker": "x", "color": "#009E73", "linestyle": "--"},
    "exact": {"marker": "*", "color": "black", "markersize": 10},
}

Point = tuple[float, float]  # Seconds, error


def problems() -> Iterator[tuple[str, Any, float | None]]:
    """With the log permanent where the exact method is not to give it."""
    rng = np.random.default_rng(0)
    for family, n in [
        (families.uniform, 30),
        (families.heavy, 30),
        (families.blocks, 30),
        (families.particles, 30),
        (families.regular, 50),
    ]:
        yield f"{family.__name__} {n}", family(rng, n), None
    ratios, missed = families.scene(rng, 24, density=0.5)
    yield "scene 24, crowded", Weights(ratios, unmatched_rows=missed, unmatched_cols=1), None
    board = families.tangled(families.board(32, 32))
    yield "board(32, 32), tangled", board, known.log_tilings(32, 32) + np.log(6)
    yield "derangements 100", families.derangements(100), known.log_derangements(100)


def point(error_of: Callable[[int], float], repeats: int) -> Point:
    """The median time on this thread's own clock, so that other work does not show."""
    times, errors = [], []
    for seed in range(repeats):
        start = time.thread_time()
        errors.append(error_of(seed))
        times.append(time.thread_time() - start)
    return float(np.median(times)), max(float(np.sqrt(np.mean(np.square(errors)))), FLOOR)


def curves(weights: Any, given: float | None) -> dict[str, list[Point]]:
    truth = permanent(weights, "exact").log_value if given is None else given

    def error(method: Any) -> float:
        return permanent(weights, method, workers=1).log_value - truth

    def gap(_: int) -> float:
        proven = bounds(weights, workers=1)
        return proven.log_upper - proven.log_lower

    names = ["bethe", "modified_bethe", "loop_corrected"] + ["exact"] * (given is None)
    found = {name: [point(lambda _, name=name: error(name), 3)] for name in names}
    found["bounds (their gap)"] = [point(gap, 3)]
    for kind in (Estimate, Auto):
        found[kind.name] = [
            point(lambda seed, s=seconds, kind=kind: error(kind(FLOOR, s, seed)), SEEDS)
            for seconds in BUDGETS
        ]
    return found


def draw(panels: dict[str, dict[str, list[Point]]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 6), layout="constrained")
    grid = figure.subplots(2, 4, sharex=True, sharey=True)
    for axes, (title, found) in zip(grid.flat, panels.items(), strict=True):
        for name in (name for name in STYLES if name in found):
            style = {"linestyle": "none"} | STYLES[name]
            axes.loglog(*zip(*found[name], strict=True), label=name, **style)
        axes.set_title(title)
        axes.set_yticks([FLOOR, 1e-4, 1e-2, 1, 100], ["exact", "0.0001", "0.01", "1", "100"])
        axes.minorticks_off()
        axes.grid(alpha=0.25)
    figure.supxlabel("seconds on one core")
    figure.supylabel("error in the log permanent")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=7)
    PLOT.parent.mkdir(exist_ok=True)
    figure.savefig(PLOT, dpi=110)


def rows() -> Iterator[Row]:
    panels = {}
    for title, weights, truth in problems():
        found = panels[title] = curves(weights, truth)
        shown = "bethe", "modified_bethe", "loop_corrected", "estimate"
        last = {name: found[name][-1] for name in shown}
        cells = (f"{name} {error:.2g} in {duration(time)}" for name, (time, error) in last.items())
        yield Row(title, "; ".join(cells))
    if "--dry-run" not in sys.argv:
        draw(panels)
