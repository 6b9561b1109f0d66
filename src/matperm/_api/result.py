"""The result of ``permanent``."""

import decimal
import functools
import math
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from matperm._api.frames import Layout, marginals_frame, members_frame
from matperm._kernels.arrays import Floats

if TYPE_CHECKING:
    from pandas import DataFrame

    from matperm._api.blocks import Blocks

_LOG_LARGEST = math.log(sys.float_info.max)
_LOG_SMALLEST = math.log(sys.float_info.min)
# Enough digits that the largest log keeps its fraction.
_PRECISE = decimal.Context(prec=340)
# The exact algorithms keep each marginal within this.
_MARGINAL_ROUNDING = 1e-10
_ln = functools.cache(_PRECISE.ln)


class Marginals(NamedTuple):
    pairs: Any
    rows: Floats
    cols: Floats


class Result:
    """A permanent, and how far it can be trusted. For a stack, the numbers have its leading shape.

    Attributes:
        log_value: The natural log of the answer; ``-inf`` when no assignment exists.
        kind: ``"exact"``, ``"estimate"`` or ``"approximation"``.
        method: What ran; several names joined by ``+`` if blocks differed.
        log_interval: Where the true log permanent lies, or None if the method does not say.
        confidence: How surely it lies there: 1.0, or 0.95 once any block is estimated.
        sweeps: Message-passing sweeps run, the most over blocks.
    """

    log_value: Any
    kind: str
    method: str
    log_interval: tuple[Any, Any] | None
    confidence: float | None
    sweeps: Any
    _marginals: Marginals | None = None
    _blocks: "Blocks | None" = None
    _layout: Layout  # Only marginals need this.
    _marginal_errors: Marginals | None = None  # None where they are all rounding errors

    # ``permanent`` fills in ``vars(result)``. A frozen dataclass would slow a small call.
    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a Result is frozen; cannot set {name}")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"a Result is frozen; cannot delete {name}")

    @property
    def value(self) -> Any:
        """The answer as a float. Raises ``OverflowError`` if it is too large or small for one."""
        logs = self.log_value
        outside = (logs > _LOG_LARGEST) | ((logs < _LOG_SMALLEST) & (logs > -math.inf))
        if isinstance(logs, float):
            if outside:
                raise OverflowError(f"{format_value(logs)} does not fit in a float; use log_value")
            return math.exp(logs)
        if outside.any():
            index = tuple(np.argwhere(outside)[0].tolist())
            raise OverflowError(
                f"stack member {index[0] if len(index) == 1 else index}: "
                f"{format_value(logs[index])} does not fit in a float; use log_value"
            )
        return np.exp(logs)

    @property
    def marginals(self) -> Any:
        """Each pair's probability, in the input's shape; sparse for sparse input."""
        return self._asked_marginals().pairs

    @property
    def marginal_error(self) -> Any:
        """Half-widths that hold each true marginal 95% of the time, shaped like ``marginals``.

        For an exact block they are its rounding error. A Bethe method asked by name gives None.
        """
        pairs = self.marginals
        if self.log_interval is None:
            return None
        is_dense = isinstance(pairs, np.ndarray)
        errors = (self._marginal_errors.pairs if self._marginal_errors else pairs * 0.0).copy()
        # Huge logs leave more rounding than usual, and the value's interval shows how much.
        width = np.subtract(*self.log_interval[::-1]) if self.kind == "exact" else np.zeros(())
        if is_dense:
            errors += _MARGINAL_ROUNDING + width[..., None, None]
        else:
            errors.data += _MARGINAL_ROUNDING + width
        return errors

    @property
    def unmatched_rows(self) -> Floats:
        """Each row's probability of staying unassigned."""
        return self._asked_marginals().rows

    @property
    def unmatched_cols(self) -> Floats:
        """Each column's probability of staying unassigned."""
        return self._asked_marginals().cols

    @property
    def blocks(self) -> "Blocks":
        """Each line's block, and each block's value and kind."""
        if self._blocks is None:
            raise AttributeError("the blocks were not kept; call permanent(..., blocks=True)")
        return self._blocks

    def to_frame(self, *, long: bool | None = None) -> "DataFrame":
        """The marginals under their labels. If there are none, a line for each member's value.

        Args:
            long: Give a line for each pair, and for each line that may stay unassigned, in place of
                a matrix. Sparse weights do so by default.
        """
        if (marginals := self._marginals) is not None:
            return marginals_frame(marginals[:3], self.marginal_error, self._layout, long)
        low, high = self.log_interval or (math.nan, math.nan)
        fields = {"log_value": self.log_value, "log_low": low, "log_high": high, "kind": self.kind}
        return members_frame(fields, np.shape(self.log_value))

    def _asked_marginals(self) -> Marginals:
        if self._marginals is None:
            raise AttributeError("marginals were not computed; call permanent(..., marginals=True)")
        return self._marginals

    def __repr__(self) -> str:
        how = provenance(self)
        if not isinstance(self.log_value, float):
            return f"<permanents of a stack of shape {self.log_value.shape}, {how}>"
        if self.log_interval is not None and self.kind != "exact":
            low, high = (format_value(end, 4) for end in self.log_interval)
            how += f"; {'proven' if self.confidence == 1 else '95%'} interval {low} to {high}"
        value = format_value(self.log_value, 10 if self.kind == "exact" else 6)
        return f"<permanent {value} (log {self.log_value:.10g}), {how}>"


def provenance(result: Result) -> str:
    return result.kind if result.kind == result.method else f"{result.kind} by {result.method}"


def format_value(log_value: float, digits: int = 6) -> str:
    """``exp(log_value)`` as decimal text, at any size."""
    if _LOG_SMALLEST < log_value < _LOG_LARGEST or not math.isfinite(log_value):
        return f"{math.exp(log_value):.{digits}g}"
    with decimal.localcontext(_PRECISE):
        log10 = decimal.Decimal(log_value) / _ln(10)
        exponent = math.floor(log10)
        mantissa = round(10 ** float(log10 - exponent), digits - 1)
    if mantissa >= 10:
        mantissa, exponent = 1.0, exponent + 1
    return f"{mantissa:.{digits}g}e{exponent:+d}"
