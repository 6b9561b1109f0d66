from typing import Any

from matperm._files.matrix_market import read_matrix_market
from matperm._files.options import Options
from matperm._files.source import decode, read_bytes
from matperm._problem.weights import Weights


def read(source: Any) -> Weights:
    """Read a Matrix Market file."""
    with open(source, "rb") as stream:
        contents = read_matrix_market(decode(read_bytes(stream), None), Options())
    if contents.pairs is None:
        return Weights(contents.values)
    rows, cols, shape = contents.pairs
    return Weights.from_pairs(rows, cols, contents.values, shape)
