"""What each command does with one file."""

import argparse
import dataclasses
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import matperm
from matperm._cli.inputs import Input
from matperm._cli.report import Report, bounds_report, result_report, size_of
from matperm._cli.terminal import as_options, printable
from matperm._files.source import suffix_of
from matperm._files.write import Output, marginals_output, samples_output, write, write_records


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
    report, pairs = result_report(result, weights), result.marginals
    is_partial = weights.unmatched_rows is not None
    unmatched = (result.unmatched_rows, result.unmatched_cols) if is_partial else None
    if arguments.json and not arguments.output:
        report.fields["marginals"] = pairs if isinstance(pairs, np.ndarray) else _sparse_json(pairs)
        report.fields.update(row_labels=given.labels.rows, col_labels=given.labels.cols)
    if arguments.json:
        report.fields["unmatched_rows"] = result.unmatched_rows
        report.fields["unmatched_cols"] = result.unmatched_cols
    _deliver(marginals_output(pairs, unmatched, given.labels), arguments)
    if arguments.plot:
        from matperm._cli.plot import plot

        plot(arguments.plot, pairs, unmatched, given.labels, result)
    return report


def _sparse_json(matrix: Any) -> dict[str, Any]:
    pairs = matrix.tocoo()
    return {"shape": pairs.shape, "rows": pairs.row, "cols": pairs.col, "values": pairs.data}


def prints_table(arguments: argparse.Namespace) -> bool:
    """Whether standard output is taken by CSV."""
    has_other_outlet = any(getattr(arguments, name, None) for name in ("json", "output", "plot"))
    return arguments.command in ("marginals", "sample") and not has_other_outlet


def _deliver(output: Output, arguments: argparse.Namespace) -> None:
    if arguments.output:
        write(arguments.output, output)
    elif prints_table(arguments):
        records = output.records
        if sys.stdout.isatty():
            records = (list(map(printable, record)) for record in records)
        write_records(sys.stdout, records)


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
    suffix = suffix_of(arguments.output) if arguments.output else ".csv"
    _deliver(samples_output(draws.columns, weights.shape[-1], given.labels, suffix), arguments)
    trust = "exact and independent" if draws.kind == "exact" else "approximation: near-exact draws"
    return Report(fields, [{"draws": f"{size:,}, on {size_of(weights)}", "trust": trust}])


def count(given: Input, arguments: argparse.Namespace) -> Report:
    counts = np.array(
        matperm.count(given.weights, method=arguments.method, **_running(arguments)), object
    )
    sys.set_int_max_str_digits(0)
    digits = [str(n) for n in counts.flat]
    logs = [math.log(n) if n else -math.inf for n in counts.flat]
    fields = {
        "value": np.reshape(digits, counts.shape),
        "log_value": np.reshape(logs, counts.shape),
    }
    return Report({**fields, "kind": "exact"}, [{"count": text} for text in digits])


def plan(given: Input, arguments: argparse.Namespace) -> Report:
    planned = matperm.plan(given.weights, arguments.method, marginals=arguments.marginals)
    if planned.refusal:
        planned = dataclasses.replace(planned, refusal=as_options(planned.refusal))
    return Report(dataclasses.asdict(planned), [{"plan": str(planned)}])


RUN: dict[str, Callable[[Input, argparse.Namespace], Report]] = {
    command.__name__: command for command in (permanent, marginals, bounds, sample, count, plan)
}
