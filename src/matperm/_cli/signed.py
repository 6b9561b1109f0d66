"""The command for negative and complex entries."""

import argparse
import math
import sys
from typing import Any

import numpy as np

import matperm
from matperm._cli.commands import running
from matperm._cli.loading import contents_of
from matperm._cli.report import Report, outward, shaped
from matperm._errors import WeightsError
from matperm._files.contents import Contents
from matperm._planning.signed import MOST_LINES_IN_ALL


def signed(file: str, arguments: argparse.Namespace) -> Report:
    found = matperm.signed_permanent(
        _matrix_of(contents_of(file, arguments)),
        row_repeats=arguments.row_repeats,
        col_repeats=arguments.col_repeats,
        seconds=arguments.seconds,
        **running(arguments),
    )
    sys.set_int_max_str_digits(0)
    values = [repr(value).strip("()") for value in np.array(found.value, object).flat]
    trust = (
        f"proven to within {outward(math.log(error), 2, up=True)}" if error else "exact"
        for error in np.ravel(found.error).tolist()
    )
    fields = {"value": shaped(values, np.shape(found.error)), "error_bound": found.error}
    return Report(fields, {"permanent": values, "trust": trust})


def _matrix_of(contents: Contents) -> Any:
    """As integers if they are all whole, since text does not tell the two apart."""
    values = contents.values
    if values.dtype.kind in "fc" and (is_infinite := np.isinf(values)).any():
        raise WeightsError(f"{contents.place(int(is_infinite.argmax()))} is not finite")
    if values.dtype.kind == "f" and (values == values.clip(-(2.0**53), 2.0**53).round()).all():
        values = values.astype(np.int64)
    if contents.pairs is None:
        return values
    rows, cols, shape = contents.pairs
    if values.dtype != object:
        from scipy.sparse import coo_array

        return coo_array((values, (rows, cols)), shape)
    # SciPy cannot store numbers that pass 64 bits.
    if max(shape) > MOST_LINES_IN_ALL:
        raise WeightsError(f"it has more than the limit of {MOST_LINES_IN_ALL:,} rows or columns")
    matrix = np.zeros(shape, values.dtype)
    matrix[rows, cols] = values
    return matrix
