"""Batches of edges, whose upper nodes' sums are fetched into scratch memory together."""

import numpy as np

from matperm._algorithms.bethe.graph import (
    DOWN,
    UP,
    Graph,
    Span,
)
from matperm._algorithms.bethe.messages import (
    EDGES_PER_BATCH,
    Messages,
    UpperView,
    load_messages,
    message_at,
    set_message,
    view_given,
)
from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot
from matperm._kernels.lanes import (
    WIDTH,
    prefetch,
)


@hot
def room_of(messages: Messages) -> tuple[int, int]:
    """Where six runs for a batch begin in the scratch memory, and how long each is.

    They are aligned, since a store that straddles two cache lines costs twice as much.
    """
    scratch = messages.scratch
    return -(scratch.ctypes.data // 8) % WIDTH, (scratch.size // (6 * WIDTH) - 1) * WIDTH


@hot
def stop_of_batch(graph: Graph, node: int, last: int) -> int:
    """A batch has all of this node's edges, and in a sparse graph some more."""
    first, stop = graph.edge_start[node], graph.edge_start[node + 1]
    return int(
        stop if graph.is_banded else max(stop, min(first + EDGES_PER_BATCH, graph.edge_start[last]))
    )


@hot
def fetch_batch(graph: Graph, messages: Messages, node: int, last: int, fetched: Floats) -> int:
    """Copy the upper nodes' sums for this node's edges, and for some more. Return their stop.

    A plain loop keeps more cache misses in flight than gather instructions do. The sums from below
    are prefetched too, since each node would otherwise wait for them when it sends.
    """
    first, stop, room = (
        graph.edge_start[node],
        stop_of_batch(graph, node, last),
        room_of(messages)[1],
    )
    n_nodes = graph.edge_start.size - 1
    for edge in range(first, first if graph.is_banded else stop):
        upper = graph.upper[np.uint64(edge)]
        set_message(message_at(messages.whole, upper, n_nodes), fetched, edge - first, room)
        _prefetch_message(messages.below, upper, n_nodes)
    return stop


@hot
def view_of_batch(
    graph: Graph, messages: Messages, fetched: Floats, batch: int, edges: Span
) -> UpperView:
    """As ``view_from_above``, within the batch that was fetched from this edge on."""
    (edge, stop), n_nodes = edges, graph.edge_start.size - 1
    if graph.is_banded:
        sums = load_messages(messages.whole, n_nodes, n_nodes - (stop - edge), n_nodes)
    else:
        sums = load_messages(fetched, room_of(messages)[1], edge - batch, stop - batch)
    return view_given(sums, graph, messages, edge, stop)


@hot
def prefetch_edge(graph: Graph, messages: Messages, edge: int) -> None:
    """Memory would otherwise be idle until the next batch, and then hold it up."""
    n_edges = graph.upper.size
    prefetch(graph.weights, UP * n_edges + edge)
    prefetch(graph.weights, DOWN * n_edges + edge)
    _prefetch_message(messages.upward, edge, n_edges)


@hot
def _prefetch_message(rows: Floats, first: int, length: int) -> None:
    for part in range(3):
        prefetch(rows, first + part * length)
