"""From a file and the command line's options to weights, with errors that name the file's lines."""

import argparse
import dataclasses
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._cli.arguments import WITH_OUTPUT
from matperm._errors import WeightsError, message_of, option
from matperm._files.contents import Contents
from matperm._files.numbers import as_array, parse_number
from matperm._files.options import Options
from matperm._files.read import OTHER_MATRIX, read_contents, weights_of
from matperm._files.write import Labels
from matperm._problem.weights import Weights


class Input(NamedTuple):
    weights: Weights
    labels: Labels  # As the file gives them


def options_of(arguments: argparse.Namespace) -> Options:
    return Options(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Options)})


def contents_of(file: str, arguments: argparse.Namespace) -> Contents:
    source = sys.stdin.buffer if file == "-" else file
    return read_contents(source, options_of(arguments), arguments.command == "signed")


def load(file: str, arguments: argparse.Namespace) -> Input:
    contents = contents_of(file, arguments)
    _check_entries(contents, arguments)
    labels = Labels(contents.row_labels, contents.col_labels)
    shape = contents.shape
    if arguments.command in WITH_OUTPUT and len(shape) >= 2:
        # An error that names rows must count them from 1, as the file does.
        rows, cols = (side or range(1, n + 1) for side, n in zip(labels, shape[-2:], strict=True))
        contents = contents._replace(row_labels=rows, col_labels=cols)
    unmatched = (
        _unmatched(arguments.unmatched_rows, "unmatched_rows", labels.rows),
        _unmatched(arguments.unmatched_cols, "unmatched_cols", labels.cols),
    )
    return Input(weights_of(contents, arguments.log, *unmatched), labels)


def _check_entries(contents: Contents, arguments: argparse.Namespace) -> None:
    """The library would refuse these too, but only the reader knows their lines."""
    values = contents.values

    def refuse(is_bad: NDArray[Any], rule: str) -> None:
        if is_bad.any():
            at = int(is_bad.argmax())
            raise WeightsError(f"{contents.place(at)} gives {values.flat[at]}, but " + rule)

    refuse(values == np.inf, "weights must be finite")
    if not arguments.log:
        remedy = "if they are logs say " + option(log=True) + "; " + OTHER_MATRIX
        refuse(values < 0, "weights must be finite and nonnegative; " + remedy)
        if arguments.command == "count" and values.dtype.kind in "fO":
            is_fraction = values != (
                np.floor if values.dtype.kind == "f" else np.vectorize(int, "O")
            )(values)
            refuse(is_fraction, "count needs whole numbers; for other weights use 'matperm FILE'")


def _unmatched(text: str | None, name: str, labels: Any) -> NDArray[Any] | None:
    """A number, a list, or a file with one row or column of numbers."""
    if text is None:
        return None
    named = option(**{name: ...})
    numbers = [parse_number(cell.strip()) for cell in text.split(",")]
    if all(number is not None for number in numbers):
        return as_array([n for n in numbers if n is not None]).squeeze()
    if not Path(text).exists():
        raise WeightsError(named + f" needs numbers or a file, but {text!r} is neither")
    try:
        contents = read_contents(text, Options())
    except WeightsError as error:
        raise WeightsError(named + f" {text}: " + message_of(error)) from None
    if contents.pairs or (contents.values.ndim > 1 and 1 not in contents.values.shape):
        raise WeightsError(named + f" {text} must hold one row or one column of numbers")
    values = contents.values.ravel()
    names = contents.row_labels if len(contents.values) > 1 else contents.col_labels
    if not (names and labels) or list(names) == list(labels) or values.size == 1:
        return values
    if set(names) != set(labels) or len(set(names)) < len(names):
        raise WeightsError("the labels in " + named + f" {text} are not those of the matrix")
    position = {label: k for k, label in enumerate(names)}
    return values[[position[label] for label in labels]]
