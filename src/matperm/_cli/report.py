"""Answers as text for people and as JSON for programs."""

import argparse
import decimal
import functools
import json
import math
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple, TextIO

import numpy as np

from matperm._api.result import Result, format_value
from matperm._cli.terminal import printable
from matperm._files.write import as_json
from matperm._problem.weights import Weights

_MOST_DIGITS = 14
_LEAST_WIDTH = 21


class Report(NamedTuple):
    fields: dict[str, Any]  # For --json
    # Each heading has a text for each member of a stack. JSON never runs the generators in here.
    columns: dict[str, Iterable[str]]


def size_of(weights: Weights) -> str:
    shape = " x ".join(f"{length:,}" for length in weights.shape[-2:])
    is_dense = isinstance(weights.matrix, np.ndarray)
    return shape if is_dense else f"{shape} with {weights.matrix.nnz:,} entries"


def result_report(result: Result, weights: Weights) -> Report:
    logs = np.asarray(result.log_value)
    lows, highs = map(np.asarray, result.log_interval or (logs, logs))
    ran = result.method + (f" in {np.max(result.sweeps):,} sweeps" if np.any(result.sweeps) else "")
    intervals = [part.ravel().tolist() for part in (logs, lows, highs)]
    is_exact = result.kind == "exact"
    digits = _sure_digits(logs, lows, highs).ravel().tolist() if is_exact else [6] * logs.size
    values = list(map(format_value, intervals[0], digits if is_exact else [12] * logs.size))
    columns: dict[str, Iterable[str]] = {
        "permanent": values if is_exact else map(format_value, intervals[0], digits),
        "log": (f"{log:.{max(n, 10)}g}" for n, log in zip(digits, intervals[0], strict=True)),
        "trust": map(functools.partial(_trust, result), *intervals, digits),
        "method": [f"{ran}, on {size_of(weights)}"] * logs.size,
    }
    fields = {"value": shaped(values, logs.shape)}
    for name in ("log_value", "kind", "method", "log_interval", "confidence", "sweeps"):
        fields[name] = getattr(result, name)
    return Report(fields, columns)


def shaped(texts: list[str], shape: tuple[int, ...]) -> Any:
    return np.array(texts, object).reshape(shape)


def marginals_report(result: Result, weights: Weights) -> Report:
    """The interval is the permanent's, and must not pass for that of the probabilities."""
    report = result_report(result, weights)
    report.columns["trust"] = (f"the permanent: {trust}" for trust in report.columns["trust"])
    report.columns["marginals"] = [_marginal_trust(result)] * np.size(result.log_value)
    return report


def _marginal_trust(result: Result) -> str:
    if result.kind == "exact":
        return "exact"
    if (errors := result.marginal_error) is None:
        return "approximate, with no error bound"
    largest = errors.max() if errors.size else 0.0
    return f"approximate: the widest of their 95% intervals is ±{largest:.2g}"


def _sure_digits(log: Any, low: Any, high: Any) -> Any:
    with np.errstate(invalid="ignore"):  # A permanent of 0 has infinite logs.
        error = np.fmax(np.fmax(high - low, np.spacing(np.abs(log))), 10.0**-_MOST_DIGITS)
    return np.maximum(np.floor(-np.log10(error)), 1).astype(int)


def _trust(result: Result, log: float, low: float, high: float, digits: int) -> str:
    if log == -math.inf and (result.kind != "estimate" or high == -math.inf):
        return "exact: no assignment exists"
    if result.kind == "exact" and high - low >= 0.1:
        return f"exact to rounding, which at this size leaves the log within {high - low:.1g}"
    if result.kind == "exact":
        return f"exact to {digits} digits"
    if result.log_interval is None:
        return "approximation with no error bound ('matperm bounds' proves one)"
    digits = min(max(4, int(_sure_digits(log, low, high)) + 2), _MOST_DIGITS)
    ends = f"{outward(low, digits, up=False)} and {outward(high, digits, up=True)}"
    if result.confidence == 1:
        return f"{result.kind}, proven to lie between {ends}"
    spread = f" (±{50 * (high - low):.2g}%)" if high - low < 0.5 else ""
    return f"{result.kind}, between {ends}{spread} with {result.confidence:.0%} confidence"


def outward(log: float, digits: int, up: bool) -> str:
    """The end of an interval, rounded away from its middle so that it stays true."""
    mantissa, e, exponent = format_value(log, 15).partition("e")
    rounded = _rounding(digits, up).create_decimal(mantissa)
    return f"{float(rounded):.{digits}g}{e}{exponent}"


@functools.cache
def _rounding(digits: int, up: bool) -> decimal.Context:
    return decimal.Context(digits, decimal.ROUND_CEILING if up else decimal.ROUND_FLOOR)


def bounds_report(log_lower: Any, log_upper: Any, weights: Weights) -> Report:
    lows, highs = np.ravel(log_lower).tolist(), np.ravel(log_upper).tolist()
    ends = {
        "lower": [outward(low, 6, up=False) for low in lows],
        "upper": [outward(high, 6, up=True) for high in highs],
    }
    fields = {end: shaped(texts, np.shape(log_lower)) for end, texts in ends.items()}
    columns: dict[str, Iterable[str]] = {
        **ends,
        "log": map("{:.10g} to {:.10g}".format, lows, highs),
        "trust": [f"proven bounds, on {size_of(weights)}"] * len(lows),
    }
    return Report({**fields, "log_lower": log_lower, "log_upper": log_upper}, columns)


def _json_object(fields: dict[str, Any]) -> str:
    """The user's own text goes through ``json``, which keeps the output ASCII."""
    parts = (
        f'"{key}": {json.dumps(value) if key.endswith(("file", "labels")) else as_json(value)}'
        for key, value in fields.items()
    )
    return f"{{{', '.join(parts)}}}"


def prints_table(arguments: argparse.Namespace) -> bool:
    """Whether standard output is taken by CSV."""
    has_other_outlet = any(getattr(arguments, name, None) for name in ("json", "output", "plot"))
    return arguments.command in ("marginals", "sample") and not has_other_outlet


class Printer:
    """One report is a few lines. Several are a table, which grows as they are ready."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._is_json = arguments.json
        self._is_several = len(arguments.files) > 1
        self._stream: TextIO = sys.stderr if prints_table(arguments) else sys.stdout
        self._name_width = max(4, *(len(printable(file)) for file in arguments.files))
        self._widths: list[int] = []  # Of the table's columns, once its headings are printed

    def success(self, file: str, report: Report) -> None:
        sys.stdout.flush()
        if self._is_json:
            lines = [_json_object({**report.fields, "file": file})]
        else:
            lines = self._text(printable(file), {k: list(v) for k, v in report.columns.items()})
        self._stream.write("\n".join([*lines, ""]))
        self._stream.flush()

    def failure(self, file: str, message: str) -> None:
        if self._is_json and self._is_several:
            print(json.dumps({"error": message, "file": file}), file=self._stream, flush=True)

    def _text(self, name: str, columns: dict[str, list[str]]) -> list[str]:
        if (count := len(next(iter(columns.values())))) != 1:
            members = [f"{name}[{member}]" for member in range(count)]
            return self._table(members, columns, self._name_width + len(f"[{count}]"))
        row = {heading: text for heading, (text,) in columns.items()}
        if "plan" in row:
            return [name] * self._is_several + [row["plan"]]
        if self._is_several:
            return self._table([name], columns, self._name_width)
        if len(row) == 1:
            return list(row.values())
        width = max(map(len, row))
        return [f"{heading:<{width}}  {text}" for heading, text in row.items()]

    def _table(self, names: list[str], columns: dict[str, list[str]], name_width: int) -> list[str]:
        shown = {"file": names} | {k: cells for k, cells in columns.items() if k != "method"}
        table = list(shown.values())
        if names and not self._widths:
            self._widths = [max(_LEAST_WIDTH, len(cells[0]) + 2) for cells in table[1:]]
            table = [[heading, *cells] for heading, cells in shown.items()]
        form = "".join(f"%-{width}s  " for width in [name_width, *self._widths][:-1]) + "%s"
        return [form % row for row in zip(*table, strict=True)]
