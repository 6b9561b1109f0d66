"""The equations for the change in each sum, and the step in the messages that follows from it."""

import numpy as np

from matperm._algorithms.bethe.graph import Graph
from matperm._algorithms.bethe.messages import Messages
from matperm._algorithms.bethe.newton.active import Active, number_unknowns
from matperm._algorithms.bethe.newton.linear import System
from matperm._algorithms.bethe.newton.response import (
    CONSTANT,
    STRIDE,
    SUMS,
    Response,
    cell,
    finite,
    new_response,
    respond,
    share_of,
)
from matperm._algorithms.bethe.sweep import add_up
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, jitable, kernel
from matperm._kernels.elementary import clamped, exp
from matperm._kernels.lanes import WIDTH, load, store
from matperm._problem.structure import FREE

_LONGEST_STEP = 3 * STRIDE
_NEGLIGIBLE = 1e-16
# Each row's terms in its own node's sums, which come first in a System.
_OWN_TERMS = 3


@jitable
def system_of(graph: Graph, messages: Messages, active: Active) -> System:
    """A sum changes by its messages' changes, weighted by their shares."""
    size = number_unknowns(graph, active)
    room = _OWN_TERMS * size + 18 * active.edges.size
    rows, cols = np.empty(room, np.int32), np.empty(room, np.int32)
    terms, pushed = np.empty(room, np.float64), np.empty(size, np.float64)
    count = _assemble(graph, messages, active, System(rows, cols, terms, pushed))
    return System(rows[:count], cols[:count], terms[:count], pushed)


@hot
def _unknowns(active: Active, node: int) -> tuple[int, int, int]:
    n_nodes = active.unknown.size // 3
    return active.unknown[node], active.unknown[node + n_nodes], active.unknown[node + 2 * n_nodes]


@kernel
def _assemble(graph: Graph, messages: Messages, active: Active, system: System) -> int:
    """Return the number of terms."""
    for node in range(graph.edge_start.size - 1):
        for row in _unknowns(active, node):
            if row != FREE:
                system.pushed[row] = 0.0
                for part, col in enumerate(_unknowns(active, node)):
                    term = _OWN_TERMS * row + part
                    system.rows[term], system.cols[term] = row, row if col == FREE else col
                    system.terms[term] = col == row
    count, response = _OWN_TERMS * system.pushed.size, new_response()
    for first in range(0, active.edges.size, WIDTH):
        respond(graph, messages, active, first, response)
        count = _add_edges(active, response, first, system, count)
    return count


@hot
def _add_edges(active: Active, response: Response, first: int, system: System, count: int) -> int:
    """Terms between two nodes are listed from ``count`` on; return where they end."""
    equations = response.equations
    for index in range(6):
        share = share_of(response, index)
        for place in range(cell(index, SUMS), cell(index, CONSTANT + 1), WIDTH):
            store(finite(share * load(equations, place)), equations, place)
    for lane, is_bypassed in enumerate(active.is_bypassed[first : first + WIDTH]):
        for end in range(2):
            here = _unknowns(active, response.nodes[end, lane])
            there = _unknowns(active, response.nodes[1 - end, lane])
            near, far = SUMS + 3 * end, SUMS + 3 * (1 - end)
            for index, row in enumerate(here, 3 * end):
                if row == FREE:
                    continue
                system.pushed[row] += equations[index, CONSTANT, lane]
                # The far end of a bypassed edge is taken to rescale as this end does, which keeps
                # the slow modes and spares the factors most of their fill.
                along = is_bypassed * (
                    equations[index, far, lane] * (there[0] != FREE)
                    - equations[index, far + 1, lane] * (there[1] != FREE)
                )
                along *= 1.0 if here[0] == FREE or here[1] == FREE else 0.5
                for part, rescaling in enumerate((along, -along, 0.0)):
                    if here[part] != FREE:
                        own = equations[index, near + part, lane] + rescaling
                        system.terms[_OWN_TERMS * row + part] -= own
                    term = 0.0 if is_bypassed else equations[index, far + part, lane]
                    if there[part] != FREE and abs(term) > _NEGLIGIBLE:
                        system.rows[count], system.cols[count] = row, there[part]
                        system.terms[count] = -term
                        count += 1
    return count


@kernel
def take_step(graph: Graph, messages: Messages, active: Active, change: Floats) -> None:
    """Move the active edges' messages so that the sums make this ``change``, by unknown."""
    response = new_response()
    for first in range(0, active.edges.size, WIDTH):
        respond(graph, messages, active, first, response)
        edges = active.edges[first : first + WIDTH]
        _find_factors(active, change, edges.size, response)
        _multiply(messages, edges, response)
    add_up(graph, messages)


@hot
def _find_factors(active: Active, change: Floats, n_lanes: int, response: Response) -> None:
    """Replace ``response.drift`` by the factor on each message."""
    of_sums, equations = response.whole, response.equations
    for lane in range(n_lanes):
        for end in range(2):
            for index, row in enumerate(_unknowns(active, response.nodes[end, lane]), 3 * end):
                of_sums[index, lane] = 0.0 if row == FREE else change[row]
    for index in range(6):
        step = load(equations, cell(index, CONSTANT))
        for col in range(6):
            step += load(equations, cell(index, SUMS + col)) * load(of_sums, col * WIDTH)
        store(exp(clamped(finite(step), _LONGEST_STEP)), response.drift, index * WIDTH)


@hot
def _multiply(messages: Messages, edges: Indices, response: Response) -> None:
    n_nodes, n_edges, factor = messages.above.size // 3, messages.upward.size // 3, response.drift
    for lane in range(edges.size):
        for part in range(3):
            gain = response.arriving[part, lane] * (factor[part, lane] - 1)
            messages.above[part * n_nodes + response.nodes[0, lane]] += gain
            messages.upward[part * n_edges + edges[lane]] *= factor[3 + part, lane]
