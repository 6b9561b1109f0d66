"""How each command loads a file, and what it does with it."""

import argparse
import dataclasses
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import matperm
from matperm._cli.arguments import WITH_OUTPUT
from matperm._cli.ranking import chances_of, ranking_text
from matperm._cli.report import (
    Report,
    bounds_report,
    marginals_report,
    prints_table,
    result_report,
    shaped,
    size_of,
)
from matperm._cli.terminal import as_options, printable
from matperm._errors import WeightsError, message_of, option
from matperm._files.contents import Contents
from matperm._files.numbers import as_array, parse_number
from matperm._files.options import Options, suffix_of
from matperm._files.read import OTHER_MATRIX, read_contents, weights_of
from matperm._files.write import (
    CSV,
    Labels,
    Output,
    best_output,
    marginals_output,
    samples_output,
    write,
    write_records,
)
from matperm._problem.weights import Weights


class Input(NamedTuple):
    weights: Weights
    labels: Labels  # As the file gives them


def options_of(arguments: argparse.Namespace) -> Options:
    return Options(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Options)})


def load(file: str, arguments: argparse.Namespace) -> Input:
    contents = read_contents(sys.stdin.buffer if file == "-" else file, options_of(arguments))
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


def _running(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"workers": arguments.workers, "progress": sys.stderr.isatty()}


def permanent(given: Input, arguments: argparse.Namespace) -> Report:
    result = matperm.permanent(given.weights, arguments.method, **_running(arguments))
    return result_report(result, given.weights)


def marginals(given: Input, arguments: argparse.Namespace) -> Report:
    weights = given.weights
    if arguments.plot and len(weights.shape) > 2:
        raise ValueError("--plot draws one matrix, not a stack")
    result = matperm.permanent(weights, arguments.method, marginals=True, **_running(arguments))
    report, pairs = marginals_report(result, weights), result.marginals
    is_partial = arguments.unmatched_rows is not None
    unmatched = (result.unmatched_rows, result.unmatched_cols) if is_partial else None
    if arguments.json and not arguments.output:
        report.fields["marginals"] = _matrix_json(pairs)
        report.fields["marginal_error"] = _matrix_json(result.marginal_error)
        report.fields.update(row_labels=given.labels.rows, col_labels=given.labels.cols)
    if arguments.json:
        report.fields["unmatched_rows"] = result.unmatched_rows
        report.fields["unmatched_cols"] = result.unmatched_cols
    _deliver(marginals_output(pairs, unmatched, given.labels), arguments)
    if arguments.plot:
        from matperm._cli.plot import plot

        plot(arguments.plot, pairs, unmatched, given.labels, result)
    return report


def _matrix_json(matrix: Any) -> Any:
    if matrix is None or isinstance(matrix, np.ndarray):
        return matrix
    pairs = matrix.tocoo()
    return {"shape": pairs.shape, "rows": pairs.row, "cols": pairs.col, "values": pairs.data}


def _deliver(output: Output, arguments: argparse.Namespace) -> None:
    if arguments.output:
        write(arguments.output, output)
    elif prints_table(arguments):
        records = output.records(CSV)
        if sys.stdout.isatty():
            records = (list(map(printable, record)) for record in records)
        write_records(sys.stdout, records)


def _suffix(arguments: argparse.Namespace) -> str:
    return suffix_of(arguments.output) if arguments.output else ".csv"


def best(given: Input, arguments: argparse.Namespace) -> Report:
    weights, labels = given
    if len(weights.shape) > 2:
        raise ValueError("best takes one matrix, not a stack")
    found = matperm.best(weights, arguments.k)
    logs, total = found.log_weights, None
    if logs.size == arguments.k:  # Otherwise these are all, and their sum is the permanent.
        total = matperm.permanent(weights, arguments.method, **_running(arguments))
    chances = chances_of(logs, total)
    fields = {"log_weights": logs, **chances.fields()}
    if arguments.output:
        numbers = {"(log weight)": logs, **chances.table()}
        output = best_output(found.columns, weights.shape[1], labels, _suffix(arguments), numbers)
        write(arguments.output, output)
    else:
        fields.update(columns=found.columns, row_labels=labels.rows, col_labels=labels.cols)
    text = "" if arguments.json else ranking_text(found, chances, weights, not arguments.output)
    return Report(fields, {"best": [text]})


def bounds(given: Input, arguments: argparse.Namespace) -> Report:
    proven = matperm.bounds(given.weights, **_running(arguments))
    return bounds_report(proven.log_lower, proven.log_upper, given.weights)


def sample(given: Input, arguments: argparse.Namespace) -> Report:
    weights, size = given.weights, arguments.size
    draws = matperm.sample(
        weights, size, method=arguments.method, rng=arguments.seed, **_running(arguments)
    )
    fields: dict[str, Any] = {"kind": draws.kind}
    if not arguments.output:
        fields.update(
            columns=draws.columns, row_labels=given.labels.rows, col_labels=given.labels.cols
        )
    _deliver(
        samples_output(draws.columns, weights.shape[-1], given.labels, _suffix(arguments)),
        arguments,
    )
    trust = "exact and independent" if draws.kind == "exact" else "approximation: near-exact draws"
    return Report(fields, {"draws": [f"{size:,}, on {size_of(weights)}"], "trust": [trust]})


def count(given: Input, arguments: argparse.Namespace) -> Report:
    counts = np.array(
        matperm.count(given.weights, method=arguments.method, **_running(arguments)), object
    )
    sys.set_int_max_str_digits(0)
    digits = [str(n) for n in counts.flat]
    logs = [math.log(n) if n else -math.inf for n in counts.flat]
    fields = {
        "value": shaped(digits, counts.shape),
        "log_value": np.reshape(logs, counts.shape),
    }
    return Report({**fields, "kind": "exact"}, {"count": digits})


def plan(given: Input, arguments: argparse.Namespace) -> Report:
    planned = matperm.plan(given.weights, arguments.method, marginals=arguments.marginals)
    if planned.refusal:
        planned = dataclasses.replace(planned, refusal=as_options(planned.refusal))
    return Report(dataclasses.asdict(planned), {"plan": [str(planned)]})


RUN: dict[str, Callable[[Input, argparse.Namespace], Report]] = {
    command.__name__: command
    for command in (permanent, marginals, best, bounds, sample, count, plan)
}
