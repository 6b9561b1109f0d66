"""Which edges a Newton step takes in. The rest keep their messages, and are left to the sweeps."""

from typing import Any

import numpy as np

from matperm._methods.belief.rule import Offer
from matperm._runtime.arrays import Floats, Indices, Integers

# Flows, and disagreements, below these shares of the largest disagreement can wait.
_LEAST_FLOW, _LEAST_DISAGREEMENT = 1e-4, 1e-2
# An edge with no flow still counts while its swap is this much in doubt.
_DOUBTFUL_SWAP = 0.01
# What keeps the factorisation affordable: the edges, and the bandwidth of a planar-like graph.
_MOST_EDGES, _MOST_EDGES_PER_NODE = 50_000, 20
_MOST_BANDWIDTH, _MOST_BANDWIDTH_PER_SIDE = 500, 6
_HUB_DEGREE = 100


def importance_of(belief: Offer, gap: float) -> Floats:
    """At least 1 for an edge that matters, while the largest disagreement is ``gap``."""
    is_doubtful = belief.closed * (1 - belief.closed) > _DOUBTFUL_SWAP
    importance: Floats = (belief.out + belief.into) / (_LEAST_FLOW * gap) + is_doubtful
    return importance


def in_unsettled_clusters(ends: Indices, disagreement: Floats) -> Integers:
    """Of edges with these ends, those connected to one that disagrees."""
    from scipy.sparse.csgraph import connected_components

    cluster = connected_components(_links(ends), directed=False)[1][ends[0]]
    unsettled = cluster[disagreement >= _LEAST_DISAGREEMENT * disagreement.max(initial=0)]
    return np.flatnonzero(np.isin(cluster, unsettled))


def affordable(ends: Indices, importance: Floats, n_nodes: int) -> Integers:
    """All these edges, less the weakest if they would fill in the factorisation.

    Clusters that this cuts apart each take their own step, as in block Jacobi.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    def bandwidth(some: Indices) -> int:
        """A hub is eliminated last, and adds only one to it."""
        is_hub = np.bincount(some.ravel()) > _HUB_DEGREE
        some = some[:, ~is_hub[some].any(axis=0)]
        rank = np.argsort(reverse_cuthill_mckee(_links(some)))
        return int(abs(rank[some[0]] - rank[some[1]]).max(initial=0) + is_hub.sum())

    widest = max(_MOST_BANDWIDTH, _MOST_BANDWIDTH_PER_SIDE * n_nodes**0.5)
    edges = np.arange(importance.size)
    while edges.size > _MOST_EDGES + _MOST_EDGES_PER_NODE * n_nodes or (
        min(n_nodes, edges.size) > widest and bandwidth(ends[:, edges]) > widest
    ):
        edges = edges[importance[edges] > np.quantile(importance[edges], 0.3)]
    return edges


def _links(ends: Indices) -> Any:
    from scipy.sparse import csr_array

    size = ends.max(initial=0) + 1
    return csr_array((np.ones(ends.shape[1], bool), (ends[0], ends[1])), shape=(size, size))
