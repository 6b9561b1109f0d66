"""The two sides of a bipartite graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError

_MOST_NAMED = 12


def _links(one: NDArray[Any], other: NDArray[Any], size: int) -> Any:
    from scipy.sparse import csr_array

    ends = one.astype(np.int32), other.astype(np.int32)
    return csr_array((np.ones(one.size), ends), shape=(size, size))


def _cover_labels(one: NDArray[Any], other: NDArray[Any], size: int) -> NDArray[Any]:
    """The components of each node's two copies in the bipartite double cover."""
    from scipy.sparse.csgraph import connected_components

    cover = _links(np.append(one, other), np.append(other, one) + size, 2 * size)
    return np.reshape(connected_components(cover, directed=False)[1], (2, size))


def is_bipartite(one: NDArray[Any], other: NDArray[Any], size: int) -> bool:
    near, far = _cover_labels(one, other, size)
    return bool((near != far).all())


def row_side(one: NDArray[Any], other: NDArray[Any], names: Sequence[object]) -> NDArray[np.bool_]:
    """Whether each node is a row, given the edges' ends. Each component's first node is one."""
    near, far = _cover_labels(one, other, len(names))
    if (near == far).any():
        cycle = _odd_cycle(one, other, len(names), int(np.argmax(near == far)))
        path = ", ".join(str(names[node]) for node in cycle[:_MOST_NAMED])
        more = f" and {len(cycle) - _MOST_NAMED} more" if len(cycle) > _MOST_NAMED else ""
        raise WeightsError(
            f"the graph has an odd cycle, through {path}{more}; so it has no two sides, and no "
            "permanent counts its matchings"
        )
    return np.asarray(near < far)


def _odd_cycle(one: NDArray[Any], other: NDArray[Any], size: int, start: int) -> list[int]:
    """In a breadth-first tree, an edge between two nodes of one depth closes an odd cycle."""
    from scipy.sparse.csgraph import shortest_path

    depth, parent = shortest_path(
        _links(one, other, size), "D", False, True, unweighted=True, indices=start
    )
    edge = np.argmin(np.where(depth[one] == depth[other], depth[one], np.inf))
    left, right = [int(one[edge])], [int(other[edge])]
    while left[-1] != right[-1]:
        left.append(int(parent[left[-1]]))
        right.append(int(parent[right[-1]]))
    return left[::-1] + right[:-1]
