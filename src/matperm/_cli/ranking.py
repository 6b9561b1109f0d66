"""The heaviest assignments as text, with their probabilities and how far to trust those."""

from typing import Any, NamedTuple

import numpy as np

from matperm._api.best import Best
from matperm._api.result import Result, format_value
from matperm._cli.report import outward, size_of
from matperm._cli.terminal import printable
from matperm._files.write import UNMATCHED, names_of
from matperm._kernels.arrays import Floats
from matperm._problem.weights import Weights

# Beside a file that has them all, only this many are summed up.
_MOST_SUMMED_UP = 10


class Chances(NamedTuple):
    """Each assignment's probability, in logs, since on a large matrix none fits in a float."""

    logs: Floats
    ends: tuple[Floats, Floats] | None
    kind: str
    confidence: float | None
    is_complete: bool  # Whether there are no other assignments

    def fields(self) -> dict[str, Any]:
        return {
            "log_probabilities": self.logs,
            "log_probability_interval": self.ends,
            "kind": self.kind,
            "confidence": self.confidence,
        }

    def table(self) -> dict[str, Floats]:
        columns = {"(probability)": np.exp(self.logs)}
        if self.ends is not None and self.kind != "exact":
            columns["(at least)"], columns["(at most)"] = np.exp(self.ends)
        return columns


def chances_of(log_weights: Floats, total: Result | None) -> Chances:
    """``total`` is the permanent, or None if the list is complete."""
    shares = log_weights - log_weights[0]
    shares -= np.logaddexp.reduce(shares)
    if total is None:
        return Chances(shares, (shares, shares), "exact", 1.0, True)

    def over(log_total: float) -> Floats:
        """The permanent is at least the list's own sum, whatever a method says."""
        return np.asarray(np.minimum(log_weights - log_total, shares))

    interval = total.log_interval
    ends = interval and (over(interval[1]), over(interval[0]))
    return Chances(over(total.log_value), ends, total.kind, total.confidence, False)


def ranking_text(found: Best, chances: Chances, weights: Weights, with_pairs: bool) -> str:
    count = found.log_weights.size
    which = f"{'all' if chances.is_complete else 'the heaviest'} {count:,}"
    lines = [f"assignments    {which}, on {size_of(weights)}", f"probabilities  {_trust(chances)}"]
    rows, cols = (
        list(map(printable, names_of(labels, size)))
        for labels, size in zip(
            (weights.row_labels, weights.col_labels), weights.shape, strict=True
        )
    )
    width, cols = max(map(len, rows), default=0), [*cols, UNMATCHED]
    for rank in range(count if with_pairs else min(count, _MOST_SUMMED_UP)):
        chance = format_value(chances.logs[rank], 4)
        if chances.ends is not None and chances.kind != "exact":
            low, high = (ends[rank] for ends in chances.ends)
            chance += f" ({outward(low, 4, up=False)} to {outward(high, 4, up=True)})"
        log_weight = f"{found.log_weights[rank]:.10g}"
        lines += [""] * with_pairs + [f"{rank + 1}. probability {chance}, log weight {log_weight}"]
        if with_pairs:
            pairs = zip(rows, np.ma.filled(found.columns[rank], -1).tolist(), strict=True)
            lines += [f"   {row:<{width}}  {cols[col]}" for row, col in pairs]
    return "\n".join(lines)


def _trust(chances: Chances) -> str:
    if chances.kind == "exact":
        return "exact"
    if chances.ends is None:
        return "approximation with no error bound; the order and the log weights are exact"
    sureness = "proven" if chances.confidence == 1 else f"{chances.confidence:.0%}"
    return f"{chances.kind}, with {sureness} intervals; the order and the log weights are exact"
