"""The factor graph of a block.

A node holds a row, a column, or one of each. Which rows are joined to which columns is all that
tells the two methods apart: plain Bethe joins none. Each edge is stored once, with the lower
numbered of its two nodes.
"""

from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot_kernel, jitable
from matperm._problem.blocks import FREE
from matperm._runtime.parts import row_parts
from matperm._runtime.work import SERIAL, Runner

Span = tuple[int, int]  # The first of some nodes, edges or slots, and the one after the last

# The ways to join rows to columns. They are plain integers, since
# Numba takes microseconds to recognise an enum argument.
NO_JOINING, ALONG_DIAGONAL, BY_BEST_ASSIGNMENT = range(3)
# A graph's weights, and its beliefs, are one flat array: two runs with a value for each edge, and
# then three with a value for each node. In UP, the lower node's row takes the upper node's column,
# and DOWN is the reverse. In ROW_ALONE and COL_ALONE, a node's row or column is unassigned, and in
# STAY they take each other.
UP, DOWN = 0, 1
ROW_ALONE, COL_ALONE, STAY = 0, 1, 2


class Graph(NamedTuple):
    edge_start: Indices
    upper: Indices  # Each edge's upper node
    is_banded: bool  # Whether each node's upper neighbours are just the last few nodes
    # Each slot's index in ``weights``, or FREE if its weight underflowed.
    place: Indices
    n_lines: int  # How many of the last slots are the unmatched weights of rows and columns
    weights: Floats  # Scaled by the best assignment's duals, and laid out as UP and ROW_ALONE say
    log_scale: float  # What that scaling took out of the log permanent
    is_partial: bool  # Whether any line may stay unassigned


@jitable
def is_unjoined(graph: Graph) -> bool:
    """Whether each line is a node of its own, as in the plain method."""
    return graph.edge_start.size - 1 == graph.n_lines


def lower_nodes(graph: Graph) -> Indices:
    nodes = np.arange(graph.edge_start.size - 1, dtype=np.int32)
    return np.repeat(nodes, np.diff(graph.edge_start))


def marginals_of(graph: Graph, believed: Floats, runner: Runner = SERIAL) -> Floats:
    marginals, size = np.empty(graph.place.size), graph.place.size
    runner.together(
        lambda slots: by_slot(graph, believed, marginals, slots), row_parts(size, size, runner)
    )
    return marginals


@hot_kernel
def by_slot(graph: Graph, believed: Floats, marginals: Floats, slots: Span) -> None:
    """Reorder beliefs from the graph's places to the block's slots."""
    for slot in range(np.uint64(slots[0]), np.uint64(slots[1])):
        place = graph.place[slot]
        marginals[slot] = 0.0 if place == FREE else min(believed[np.uint32(place)], 1.0)
