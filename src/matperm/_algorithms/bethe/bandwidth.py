"""How far a graph is from a band, which tells whether sparse solvers will fill in on it."""

import numpy as np

from matperm._kernels.arrays import Indices

_HUB_DEGREE = 100


def bandwidth(ends: Indices, n_nodes: int) -> int:
    """Of the edges with these ends. A hub is eliminated last, and adds only one to it."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    is_hub = np.bincount(ends.ravel()) > _HUB_DEGREE
    lower, upper = ends.compress(~(is_hub[ends[0]] | is_hub[ends[1]]), axis=1)
    links = csr_array((np.ones(lower.size, bool), (lower, upper)), shape=(n_nodes, n_nodes))
    rank = np.empty(n_nodes, np.int32)
    rank[reverse_cuthill_mckee(links)] = np.arange(n_nodes)
    return int(abs(rank[lower] - rank[upper]).max(initial=0) + is_hub.sum())
