"""What each command does with its weights."""

import argparse
import dataclasses
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import matperm
from matperm._cli.loading import Input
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
from matperm._files.options import suffix_of
from matperm._files.write import (
    CSV,
    Output,
    best_output,
    marginals_output,
    samples_output,
    write,
    write_records,
)


def running(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"workers": arguments.workers, "progress": sys.stderr.isatty()}


def permanent(given: Input, arguments: argparse.Namespace) -> Report:
    result = matperm.permanent(given.weights, arguments.method, **running(arguments))
    return result_report(result, given.weights)


def marginals(given: Input, arguments: argparse.Namespace) -> Report:
    weights = given.weights
    if arguments.plot and len(weights.shape) > 2:
        raise ValueError("--plot draws one matrix, not a stack")
    result = matperm.permanent(weights, arguments.method, marginals=True, **running(arguments))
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
        total = matperm.permanent(weights, arguments.method, **running(arguments))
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
    proven = matperm.bounds(given.weights, **running(arguments))
    return bounds_report(proven.log_lower, proven.log_upper, given.weights)


def sample(given: Input, arguments: argparse.Namespace) -> Report:
    weights, size = given.weights, arguments.size
    draws = matperm.sample(
        weights, size, method=arguments.method, rng=arguments.seed, **running(arguments)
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
        matperm.count(given.weights, method=arguments.method, **running(arguments)), object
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
