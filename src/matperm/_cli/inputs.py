"""From the command line's files and options to weights."""

import argparse
import dataclasses
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._files.contents import Contents
from matperm._files.numbers import as_array, parse_number
from matperm._files.options import Options
from matperm._files.read import read_contents, weights_of
from matperm._files.write import Labels
from matperm._problem.weights import Weights


class Input(NamedTuple):
    weights: Weights
    labels: Labels  # The file's own


def options_of(arguments: argparse.Namespace) -> Options:
    return Options(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Options)})


def load(file: str, arguments: argparse.Namespace) -> Input:
    contents = read_contents(sys.stdin.buffer if file == "-" else file, options_of(arguments))
    _check_entries(contents, arguments.log)
    labels = Labels(contents.row_labels, contents.col_labels)
    shape = contents.shape
    if arguments.command in ("marginals", "sample") and len(shape) >= 2:
        # So that an error which names rows counts them as the file does.
        rows, cols = (side or range(1, n + 1) for side, n in zip(labels, shape[-2:], strict=True))
        contents = contents._replace(row_labels=rows, col_labels=cols)
    unmatched = (
        _unmatched(arguments.unmatched_rows, "unmatched_rows", labels.rows),
        _unmatched(arguments.unmatched_cols, "unmatched_cols", labels.cols),
    )
    return Input(weights_of(contents, arguments.log, *unmatched), labels)


def _check_entries(contents: Contents, log: bool) -> None:
    """The library would refuse these too, but only the reader knows their lines."""
    values = contents.values
    is_bad = (values == np.inf) if log else (values == np.inf) | (values < 0)
    if is_bad.any():
        position = int(is_bad.argmax())
        value = values.flat[position]
        remedy = "" if value > 0 else " and nonnegative; say abs=True, pattern=True or log=True"
        raise WeightsError(
            f"{contents.place(position)} gives {value}, but weights must be finite{remedy}"
        )


def _unmatched(text: str | None, name: str, labels: Any) -> NDArray[Any] | None:
    """A number, a list, or a file with one row or column of numbers."""
    if text is None:
        return None
    numbers = [parse_number(cell.strip()) for cell in text.split(",")]
    if all(number is not None for number in numbers):
        return as_array([n for n in numbers if n is not None]).squeeze()
    if not Path(text).exists():
        raise WeightsError(f"{name} needs numbers or a file, but {text!r} is neither")
    try:
        contents = read_contents(text, Options())
    except WeightsError as error:
        raise WeightsError(f"{name} {text}: {error}") from None
    if contents.pairs or (contents.values.ndim > 1 and 1 not in contents.values.shape):
        raise WeightsError(f"{name} {text} must hold one row or one column of numbers")
    values = contents.values.ravel()
    names = contents.row_labels if len(contents.values) > 1 else contents.col_labels
    if not (names and labels) or list(names) == list(labels) or values.size == 1:
        return values
    if set(names) != set(labels) or len(set(names)) < len(names):
        raise WeightsError(f"the labels in {name} {text} are not those of the matrix")
    position = {label: k for k, label in enumerate(names)}
    return values[[position[label] for label in labels]]
