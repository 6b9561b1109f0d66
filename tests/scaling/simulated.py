"""Checks of the GPU path, for a process in which Numba simulates CUDA."""

import math
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from matperm import Exact, permanent
from matperm._algorithms.exact.glynn import gpu
from matperm._planning import quick
from tests.methods.exact.references import integer_permanent

# The simulator is slow, so each place gets few rows. The last is short of one full launch.
LAYOUTS = {
    12: gpu.Layout(table_rows=5, gray_rows=2, thread_rows=1, launch_rows=9),
    11: gpu.Layout(table_rows=3, gray_rows=3, thread_rows=2, launch_rows=9),
    10: gpu.LAYOUT._replace(gray_rows=1, thread_rows=1),
}


def check_every_term_is_summed_once():
    """Small whole numbers leave no rounding, so each sum must be right to the last digit."""
    for n, gpu.LAYOUT in LAYOUTS.items():
        matrix = np.random.default_rng(n).integers(0, 3, (n, n)).astype(float)
        value, size = sum(gpu.share(matrix, chunk) for chunk in range(gpu.chunk_count(n)))
        signs = 1 - 2 * (np.arange(2 ** (n - 1))[:, None] >> np.arange(n) & 1)
        assert value == integer_permanent(matrix)
        assert size == np.abs((signs @ matrix).prod(axis=1)).mean()


def check_the_whole_call():
    gpu.LAYOUT, gpu.SMALLEST, gpu.work = LAYOUTS[12], 12, lambda n: {}
    quick.PYTHON_BLOCK_SECONDS = 0.0
    rng = np.random.default_rng(0)
    for shape in (12, 12), (11, 12):
        matrix = rng.integers(1, 1000, shape) * 2.0 ** rng.integers(0, 30, shape)
        with (
            mock.patch.object(gpu, "share", wraps=gpu.share) as share,
            tempfile.TemporaryDirectory() as folder,
        ):
            method = Exact(device="cuda", checkpoint=Path(folder, "run"))
            result = permanent(matrix, method)
            assert permanent(matrix, method).log_value == result.log_value
            assert share.call_count == 4
        low, high = result.log_interval
        assert low <= math.log(integer_permanent(matrix)) <= high < low + 1e-10
