"""What every format is read into."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Pairs(NamedTuple):
    rows: NDArray[Any]
    cols: NDArray[Any]
    shape: tuple[int, int]


class Contents(NamedTuple):
    values: NDArray[Any]  # The matrix, or one value for each pair
    place: Callable[[int], str]  # Where values.flat[k] stands in the file
    pairs: Pairs | None = None
    row_labels: Sequence[object] | None = None
    col_labels: Sequence[object] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pairs.shape if self.pairs else self.values.shape
