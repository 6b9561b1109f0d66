"""The sum-product algorithm on the paper's factor graph, by enumerating each node's states."""

import itertools

import numpy as np


def node_states(node, n):
    """Pairs (the column that the node's row takes, the row that takes the node's column)."""
    others = [k for k in range(n) if k != node]
    return [(node, node), *itertools.product(others, others)]


def modified_bethe(theta, sweeps=3000):
    """The log value and the marginals, for a positive matrix with its diagonal as given."""
    n = len(theta)
    pairs = list(itertools.permutations(range(n), 2))
    # sent[i, j][a, b]: from node i toward j, for "row i takes column j" = a and the reverse = b.
    sent = {pair: np.ones((2, 2)) for pair in pairs}

    def factor(i, j):
        return np.outer([1, theta[i, j]], [1, theta[j, i]])

    def state_weights(i, skip=None):
        heard = {k: factor(i, k) * sent[k, i].T for k in range(n) if k not in (i, skip)}
        for col, row in node_states(i, n):
            product = np.prod([heard[k][int(k == col), int(k == row)] for k in heard])
            yield col, row, product * (theta[i, i] if col == i else 1)

    for _ in range(sweeps):
        change = 0
        for i, j in pairs:
            new = np.zeros((2, 2))
            for col, row, weight in state_weights(i, skip=j):
                new[int(col == j), int(row == j)] += weight
            change = max(change, abs(new / new.sum() - sent[i, j]).max())
            sent[i, j] = new / new.sum()
        if change < 1e-12:
            break
    marginals = np.zeros((n, n))
    for i in range(n):
        for col, _, weight in state_weights(i):
            marginals[i, col] += weight
    edges = [(factor(i, j) * sent[i, j] * sent[j, i].T).sum() for i, j in pairs if i < j]
    nodes = marginals.sum(axis=1)
    return np.log(nodes).sum() - np.log(edges).sum(), marginals / nodes[:, None]
