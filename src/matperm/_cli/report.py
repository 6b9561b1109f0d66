"""Answers as text for people and as JSON for programs."""

import decimal
import math
from typing import Any, NamedTuple

import numpy as np

from matperm._api.result import Result, format_value
from matperm._problem.weights import Weights

_MOST_DIGITS = 14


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
