"""The double-edge graph of the paper's last remark. docs/theory.md says whose definition it is."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from matperm._errors import ConvergenceError, WeightsError
from matperm.theory._inputs import MOST_NODES
from matperm.theory._parallel import without_each

# The exact sum keeps a table over pairs of sets of columns: 252 x 252 at this size.
_MOST_EXACT_ROWS = 10
# A weight may miss being Hermitian and positive semidefinite by this share of its size.
_ROUNDING = 1e-10
# The first messages are positive definite, and half coherent, so that either kind can take over.
_START = np.array([[1.0, 0.5], [0.5, 1.0]])
_DAMPING = 0.5


def _checked(theta: ArrayLike, most_rows: int) -> NDArray[Any]:
    weights = np.asarray(theta, complex)
    n = weights.shape[0] if weights.ndim else 0
    if not n or weights.shape != (n, n, 2, 2):
        raise WeightsError(f"theta must have shape (n, n, 2, 2) with n > 0, not {weights.shape}")
    if n > most_rows:
        raise WeightsError(f"this is limited to {most_rows} rows, not {n}")
    if not np.isfinite(weights).all():
        raise WeightsError("theta must be finite")
    skew = abs(weights - weights.conj().swapaxes(2, 3)).max(axis=(2, 3))
    fault = np.maximum(skew, -np.linalg.eigvalsh(weights)[..., 0])
    if (bad := np.argwhere(fault > _ROUNDING * abs(weights).max(axis=(2, 3)))).size:
        raise WeightsError(
            f"theta[{bad[0, 0]}, {bad[0, 1]}] is not Hermitian positive semidefinite"
        )
    return weights


def double_edge_sum(theta: ArrayLike) -> float:
    """``Σ_σ Σ_τ Π_ij theta[i, j, σ(i) == j, τ(i) == j]`` over two permutations, for up to 10 rows.

    Args:
        theta: Of shape ``(n, n, 2, 2)``: a positive semidefinite matrix for each pair.
    """
    weights = _checked(theta, _MOST_EXACT_ROWS)
    n, table = len(weights), np.ones((1, 1), complex)
    chosen, sets = np.eye(n, dtype=int), {frozenset[int](): 0}
    for row in range(n):
        # This is the row's weight when σ gives it one column and τ another.
        factors = weights[row, np.arange(n), chosen[:, None], chosen].prod(axis=2)
        larger = list(map(frozenset, itertools.combinations(range(n), row + 1)))
        less = np.array([[sets.get(each - {col}, -1) for each in larger] for col in range(n)])
        padded = np.pad(table, (0, 1))  # A set that lacks the column reads these zeros.
        by_tau = np.einsum("ab,sbt->ast", factors, padded[:, less])
        table = by_tau[np.arange(n)[:, None], less].sum(axis=0)
        sets = {each: place for place, each in enumerate(larger)}
    return max(float(table[0, 0].real), 0.0)


def double_edge_bethe(theta: ArrayLike, *, tol: float = 1e-9, max_sweeps: int = 10_000) -> float:
    """The sum-product approximation to ``double_edge_sum``, with complex messages.

    Args:
        theta: As there, for 2 to 200 rows, and with every ``theta[i, j, 0, 0]`` above 0.
        tol: The run stops when no belief moves by more than this in a sweep.
        max_sweeps: Sweeps after which ``ConvergenceError`` is raised.
    """
    weights = _checked(theta, MOST_NODES).transpose(2, 3, 0, 1)
    n, idle = weights.shape[-1], weights[0, 0].real
    if n < 2 or not (idle > 0).all():
        raise WeightsError("this needs at least 2 rows, and every theta[i, j, 0, 0] above 0")
    weights = weights / idle
    to_rows = to_cols = np.multiply.outer(_START, np.ones((n, n), complex))
    believed, before = np.zeros_like(weights), np.full(weights.shape, np.inf + 0j)
    with np.errstate(all="ignore"):
        for _ in range(max_sweeps):
            to_cols = _DAMPING * to_cols + (1 - _DAMPING) * _replies(weights * to_rows)[0]
            replies, log_cols = _replies((weights * to_cols).swapaxes(2, 3))
            to_rows = _DAMPING * to_rows + (1 - _DAMPING) * replies.swapaxes(2, 3)
            of_edges = (states := weights * to_rows * to_cols).sum(axis=(0, 1))
            believed, before = states / of_edges, believed
            if not abs(believed - before).max() > tol:
                break
    if not abs(believed - before).max() <= tol:
        raise ConvergenceError("the double-edge messages overflowed, or had not converged")
    log_nodes = _replies(weights * to_rows)[1] + log_cols
    return float(np.exp(log_nodes + np.log(idle / abs(of_edges)).sum()))


def _replies(heard: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """Each line's messages, scaled to trace 1, and the sum of the logs of the lines' weights."""
    out, into, swap = (heard[state] / heard[0, 0] for state in ((1, 0), (0, 1), (1, 1)))
    # A line is a node of the modified graph that cannot stay.
    other_out, other_into, idle = without_each(np.zeros(len(out)), out, into, swap)
    totals = (idle + out * other_into + into * other_out + swap)[:, 0]
    weight = float(np.log(abs(totals)).sum() + np.log(abs(heard[0, 0])).sum())
    return np.array([[idle, other_out], [other_into, np.ones_like(idle)]]) / (idle + 1), weight
