"""A graph's bandwidth, which predicts the fill of its factorisation."""

import numpy as np

from matperm._kernels.arrays import Indices

_HUB_DEGREE = 100


def bandwidth(ends: Indices, n_nodes: int) -> int:
    """An estimate for the graph with these edges. A hub is eliminated last, and adds only one."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    is_hub = np.bincount(ends.ravel()) > _HUB_DEGREE
    lower, upper = ends.compress(~(is_hub[ends[0]] | is_hub[ends[1]]), axis=1)
    links = csr_array((np.ones(lower.size, bool), (lower, upper)), shape=(n_nodes, n_nodes))
    rank = np.empty(n_nodes, np.int32)
    rank[reverse_cuthill_mckee(links)] = np.arange(n_nodes)
    return int(abs(rank[lower] - rank[upper]).max(initial=0) + is_hub.sum())
