"""A picture of the marginals."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager, rc_context, rcParams
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from matperm._api.result import Result, provenance
from matperm._cli.terminal import complain, printable
from matperm._files.write import UNMATCHED, Labels, names_of, with_unmatched
from matperm._runtime.atomic_write import atomic_write

_MOST_CELLS_ACROSS = 200
_MOST_NUMBERS = 20
# The picture grows so that each labelled line has room for its name. These are in inches.
_LEAST_SIZE, _PER_NAME, _MARGINS = (7.5, 6.5), 0.15, (4.5, 3.5)
# Past this many lines, names stand at both ends, and rules guide the eye to a cell.
_FEW_LINES, _LINES_PER_RULE = 25, 5
_MOST_NUMBERED = 12
_MOST_POINTS = 200_000
# Below this share of the largest probability, a point would not show.
_FAINTEST = 1e-3
_COLOURS = "YlGnBu"


def plot(
    path: Path, pairs: Any, unmatched: Sequence[NDArray[Any]] | None, labels: Labels, result: Result
) -> None:
    if 0 in pairs.shape:
        raise ValueError("the matrix is empty, so there is nothing to plot")
    is_named = max(pairs.shape) <= _MOST_CELLS_ACROSS
    fonts, lacking = _fonts_for(labels) if is_named else ([], set())
    # A label with two dollar signs is text, not mathematics.
    style: Any = {"text.parse_math": False, "text.usetex": False}
    style["font.family"] = [*rcParams["font.family"], *fonts]
    if lacking:
        complain(
            f"no installed font has {min(lacking)!r}, so the plot numbers the lines with such "
            "labels; install a font for that script, such as Noto Sans"
        )
        labels = Labels(
            *(
                side
                and [name if lacking.isdisjoint(str(name)) else k for k, name in enumerate(side, 1)]
                for side in labels
            )
        )
    with rc_context(style):
        figure = Figure(
            _size(labels if is_named else Labels(None, None)), dpi=150, layout="constrained"
        )
        axes = figure.subplots()
        marks = _heat_map(axes, pairs, unmatched, labels) if is_named else _large_plot(axes, pairs)
        axes.set(title=f"Marginals ({provenance(result)})", xlabel="column", ylabel="row")
        figure.colorbar(marks, label="probability", shrink=0.8, fraction=0.05)
        with atomic_write(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower())


def _size(labels: Labels) -> tuple[float, float]:
    width, height = (
        max(least, _PER_NAME * len(names or ()) + margin)
        for least, names, margin in zip(_LEAST_SIZE, labels[::-1], _MARGINS, strict=True)
    )
    return width, height


def _fonts_for(labels: Labels) -> tuple[list[str], set[str]]:
    """The installed fonts that the labels need besides the default, and what none of them has."""

    def lacks(file: str, characters: set[str]) -> set[str]:
        return {c for c in characters if not font_manager.get_font(file).get_char_index(ord(c))}

    text = "".join(_shortened(str(name)) for side in labels for name in side or ())
    lacking = lacks(font_manager.findfont(font_manager.FontProperties()), set(text))
    fonts: list[str] = []
    # Matplotlib's own list of fonts is cached, and misses those installed since.
    for file in sorted(font_manager.findSystemFonts()) if lacking else ():
        with contextlib.suppress(OSError, RuntimeError):  # Matplotlib cannot open bitmap fonts.
            # The Last Resort font draws a box for every character.
            name = font_manager.get_font(file).family_name
            if (
                "LastResort" not in name.replace(" ", "")
                and (rest := lacks(file, lacking)) != lacking
            ):
                font_manager.fontManager.addfont(file)
                fonts.append(name)
                lacking = rest
    return fonts, lacking


def _heat_map(
    axes: Any, pairs: Any, unmatched: Sequence[NDArray[Any]] | None, labels: Labels
) -> Any:
    cells = pairs if isinstance(pairs, np.ndarray) else pairs.toarray()
    rows, cols = names_of(labels.rows, len(cells)), names_of(labels.cols, cells.shape[1])
    if unmatched:
        axes.axhline(len(rows) - 0.5, color="black", linewidth=0.8)
        axes.axvline(len(cols) - 0.5, color="black", linewidth=0.8)
        cells = with_unmatched(cells, unmatched)
    image = axes.imshow(
        np.ma.masked_equal(cells, 0), _COLOURS, vmin=0, aspect="auto", interpolation="nearest"
    )
    for axis, names, own in ((axes.yaxis, rows, labels.rows), (axes.xaxis, cols, labels.cols)):
        step = next(step for step in (1, 2, 5, 10) if own or len(names) <= _MOST_NUMBERS * step)
        ticks = {k: _shortened(names[k]) for k in range(step - 1, len(names), step)}
        if unmatched:
            ticks = {k: name for k, name in ticks.items() if k <= len(names) - step}
            ticks[len(names)] = UNMATCHED
        axis.set_ticks(list(ticks), list(ticks.values()))
        axis.set_tick_params(labelsize=8 if len(ticks) > _MOST_NUMBERS else 10)
    if max(len(side or ()) for side in labels) > _FEW_LINES:
        axes.tick_params(top=True, labeltop=True, right=True, labelright=True)
        axes.tick_params("x", labelrotation=90)
        for rule, names in ((axes.axhline, rows), (axes.axvline, cols)):
            for line in range(_LINES_PER_RULE, len(names), _LINES_PER_RULE):
                rule(line - 0.5, color="0.55", linewidth=0.5)
    elif labels.cols or unmatched:
        for label in axes.get_xticklabels():
            label.set(rotation=45, horizontalalignment="right", rotation_mode="anchor")
    if max(cells.shape) <= _MOST_NUMBERED:
        for row, col in np.argwhere(cells > 0):
            colour = "white" if cells[row, col] > 0.55 * cells.max() else "black"
            axes.text(col, row, f"{cells[row, col]:.2f}", ha="center", va="center", color=colour)
    return image


def _large_plot(axes: Any, pairs: Any) -> Any:
    """A point for each likely pair, which a shrunken heat map would blur away."""
    n_rows, n_cols = pairs.shape
    largest = pairs.max() or 1.0
    rows, cols = (pairs > _FAINTEST * largest).nonzero()
    box = (0.5, n_cols + 0.5, n_rows + 0.5, 0.5)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if isinstance(pairs, np.ndarray) and rows.size > 0.2 * pairs.size:
        return axes.imshow(pairs, _COLOURS, vmin=0, aspect="auto", extent=box)
    values = np.asarray(pairs[rows, cols]).ravel() if rows.size else np.empty(0)
    order = np.argsort(values)[-_MOST_POINTS:]
    axes.set(xlim=box[:2], ylim=box[2:])
    return axes.scatter(
        cols[order] + 1,
        rows[order] + 1,
        s=max(1.5, (380 / max(pairs.shape)) ** 2),
        c=values[order],
        cmap="viridis_r",
        vmin=0,
        marker="s",
        linewidths=0,
        rasterized=True,
    )


def _shortened(name: str) -> str:
    name = printable(name)
    return name if len(name) <= 24 else name[:23] + "…"
