"""Answers as text for people and as JSON for programs."""

import argparse
import decimal
import json
import math
import sys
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
    rows: list[dict[str, str]]  # By heading; one row, or one for each member of a stack


def size_of(weights: Weights) -> str:
    shape = " x ".join(f"{length:,}" for length in weights.shape[-2:])
    is_dense = isinstance(weights.matrix, np.ndarray)
    return shape if is_dense else f"{shape} with {weights.matrix.nnz:,} entries"


def result_report(result: Result, weights: Weights) -> Report:
    logs = np.asarray(result.log_value)
    lows, highs = map(np.asarray, result.log_interval or (logs, logs))
    ran = result.method + (f" in {np.max(result.sweeps):,} sweeps" if np.any(result.sweeps) else "")
    method, rows, values = f"{ran}, on {size_of(weights)}", [], []
    for log, low, high in zip(*(a.ravel().tolist() for a in (logs, lows, highs)), strict=True):
        is_exact = result.kind == "exact" and log > -math.inf
        digits = _sure_digits(log, low, high) if is_exact else 6
        value = format_value(log, digits)
        values.append(value if is_exact else format_value(log, 12))
        rows.append(
            {
                "permanent": value,
                "log": f"{log:.{max(digits, 10)}g}",
                "trust": _trust(result, log, low, high),
                "method": method,
            }
        )
    fields = {"value": np.reshape(values, logs.shape)}
    for name in ("log_value", "kind", "method", "log_interval", "confidence", "sweeps"):
        fields[name] = getattr(result, name)
    return Report(fields, rows)


def marginals_report(result: Result, weights: Weights) -> Report:
    """The interval is the permanent's, and must not pass for that of the probabilities."""
    report, trust = result_report(result, weights), _marginal_trust(result)
    for row in report.rows:
        row["trust"] = f"the permanent: {row['trust']}"
        row["marginals"] = trust
    return report


def _marginal_trust(result: Result) -> str:
    if result.kind == "exact":
        return "exact"
    if (errors := result.marginal_error) is None:
        return "approximate, with no error bound"
    largest = errors.max() if errors.size else 0.0
    return f"approximate: the widest of their 95% intervals is ±{largest:.2g}"


def _sure_digits(log: float, low: float, high: float) -> int:
    error = max(high - low, math.ulp(log), 10.0**-_MOST_DIGITS)
    return math.floor(-math.log10(error)) if error < 0.1 else 1


def _trust(result: Result, log: float, low: float, high: float) -> str:
    if log == -math.inf and (result.kind != "estimate" or high == -math.inf):
        return "exact: no assignment exists"
    if result.kind == "exact" and high - low >= 0.1:
        return f"exact to rounding, which at this size leaves the log within {high - low:.1g}"
    if result.kind == "exact":
        return f"exact to {_sure_digits(log, low, high)} digits"
    if result.log_interval is None:
        return "approximation with no error bound ('matperm bounds' proves one)"
    digits = min(max(4, _sure_digits(log, low, high) + 2), _MOST_DIGITS)
    ends = f"{outward(low, digits, up=False)} and {outward(high, digits, up=True)}"
    if result.confidence == 1:
        return f"{result.kind}, proven to lie between {ends}"
    spread = f" (±{50 * (high - low):.2g}%)" if high - low < 0.5 else ""
    return f"{result.kind}, between {ends}{spread} with {result.confidence:.0%} confidence"


def outward(log: float, digits: int, up: bool) -> str:
    """The end of an interval, rounded away from its middle so that it stays true."""
    mantissa, e, exponent = format_value(log, 15).partition("e")
    rounding = decimal.ROUND_CEILING if up else decimal.ROUND_FLOOR
    rounded = decimal.Context(digits, rounding).create_decimal(mantissa)
    return f"{float(rounded):.{digits}g}{e}{exponent}"


def bounds_report(log_lower: Any, log_upper: Any, weights: Weights) -> Report:
    trust = f"proven bounds, on {size_of(weights)}"
    rows = [
        {
            "lower": outward(low, 6, up=False),
            "upper": outward(high, 6, up=True),
            "log": f"{low:.10g} to {high:.10g}",
            "trust": trust,
        }
        for low, high in zip(
            np.ravel(log_lower).tolist(), np.ravel(log_upper).tolist(), strict=True
        )
    ]
    fields = {
        end: np.reshape([row[end] for row in rows], np.shape(log_lower))
        for end in ("lower", "upper")
    }
    return Report({**fields, "log_lower": log_lower, "log_upper": log_upper}, rows)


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
            lines = self._text(printable(file), report.rows)
        self._stream.writelines(f"{line}\n" for line in lines)
        self._stream.flush()

    def failure(self, file: str, message: str) -> None:
        if self._is_json and self._is_several:
            print(json.dumps({"error": message, "file": file}), file=self._stream, flush=True)

    def _text(self, name: str, rows: list[dict[str, str]]) -> list[str]:
        if len(rows) != 1:
            members = {f"{name}[{member}]": row for member, row in enumerate(rows)}
            return self._table(members, self._name_width + len(f"[{len(rows)}]"))
        (row,) = rows
        if "plan" in row:
            return [name] * self._is_several + [row["plan"]]
        if self._is_several:
            return self._table({name: row}, self._name_width)
        if len(row) == 1:
            return list(row.values())
        width = max(map(len, row))
        return [f"{heading:<{width}}  {text}" for heading, text in row.items()]

    def _table(self, rows: dict[str, dict[str, str]], name_width: int) -> list[str]:
        headings = [heading for heading in next(iter(rows.values()), ()) if heading != "method"]
        table = [(name, [row[heading] for heading in headings]) for name, row in rows.items()]
        if table and not self._widths:
            self._widths = [max(_LEAST_WIDTH, len(cell) + 2) for cell in table[0][1]]
            table.insert(0, ("file", headings))
        return [
            "  ".join([name.ljust(name_width), *map(str.ljust, cells, self._widths)]).rstrip()
            for name, cells in table
        ]
