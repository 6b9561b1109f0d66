"""The analysis in Vatedka and Vontobel, "Modified Bethe Permanent of a Nonnegative Matrix" (2020).

``eta`` and ``free_energy_by_sweep`` take weights and a method, as ``permanent`` does. The
approximations and bounds to compare with take weights too, and the double-edge graph has weights of
its own. The rest work on the paper's factor graph, where node i is row i with column i: they take a
small square matrix *with its diagonal as given*. ``permanent`` reorders by default, so pass them
``reordered(matrix)`` to study what it computes.

Free energies are in natural logs, and η is in bits, as in the paper.
"""

from matperm.theory._beliefs import Beliefs, free_energy
from matperm.theory._comparisons import (
    NamedBounds,
    log_fractional_bethe,
    log_sinkhorn,
    named_bounds,
)
from matperm.theory._double_edge import double_edge_bethe, double_edge_sum
from matperm.theory._parallel import Iterate, parallel_sweeps
from matperm.theory._ratios import eta, exact_ratio
from matperm.theory._runs import fixed_point, free_energy_by_sweep, reordered
from matperm.theory._transfer import transfer_eigenvalue, transfer_matrix

__all__ = [
    "Beliefs",
    "Iterate",
    "NamedBounds",
    "double_edge_bethe",
    "double_edge_sum",
    "eta",
    "exact_ratio",
    "fixed_point",
    "free_energy",
    "free_energy_by_sweep",
    "log_fractional_bethe",
    "log_sinkhorn",
    "named_bounds",
    "parallel_sweeps",
    "reordered",
    "transfer_eigenvalue",
    "transfer_matrix",
]
