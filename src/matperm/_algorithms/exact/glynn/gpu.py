"""Glynn's sum on a CUDA device: finding one, and giving it chunks."""

import functools
from typing import Any, NamedTuple

import numpy as np

from matperm._algorithms.interface import Work
from matperm._errors import option
from matperm._kernels.arrays import Floats

# Smaller blocks cannot fill a device, and are quick on a processor.
SMALLEST = 28


class Layout(NamedTuple):
    """How many rows take their signs from each place; see gpu_kernel.py."""

    table_rows: int = 7  # Odd, so that negating an entry negates its term's sign
    gray_rows: int = 5
    thread_rows: int = 7  # Within a block
    launch_rows: int = 33  # All that vary within a chunk, which is short enough for Ctrl-C


LAYOUT = Layout()


def work(n: int) -> Work:
    return {"gpu launch": 1, "gpu factor": n * 2.0**n}


def chunk_count(n: int) -> int:
    return 1 << max(0, n - 1 - LAYOUT.launch_rows)


def require() -> Any:
    """The module ``numba.cuda``, or an error if it has no device to run on."""
    try:
        from numba import cuda

        if cuda.is_available():
            return cuda
        cause = ""
    except ImportError as error:
        cause = f" ({error})"
    raise RuntimeError(
        option(device="cuda")
        + f" found no usable GPU{cause}; it needs an NVIDIA card, its driver and "
        "pip install 'matperm[cuda]', or else use " + option(device="cpu")
    )


def share(matrix: Floats, chunk: int) -> Floats:
    """One chunk's share of the permanent of a snapped matrix, and of its terms' magnitudes."""
    cuda, n = require(), len(matrix)
    table_rows, gray_rows, thread_rows, launch_rows = LAYOUT
    blocks = 1 << (min(n - 1, launch_rows) - table_rows - gray_rows - thread_rows)
    by_block = cuda.device_array((2, blocks))
    launch = _compiled(n, LAYOUT)[blocks, 1 << thread_rows]
    launch(cuda.to_device(np.ascontiguousarray(matrix)), chunk * blocks << thread_rows, by_block)
    sums: Floats = by_block.copy_to_host().sum(axis=1) / 2.0 ** (n - 1)
    return sums


@functools.cache
def _compiled(n: int, layout: Layout) -> Any:
    from matperm._algorithms.exact.glynn.gpu_kernel import kernel_for

    kernel = kernel_for(n, layout.table_rows, layout.gray_rows, 1 << layout.thread_rows)
    # numba-cuda 0.30 reads this name when it first compiles, and NumPy 2.5 has dropped it.
    lent = not hasattr(np, "row_stack")
    if lent:
        vars(np)["row_stack"] = np.vstack
    try:
        return require().jit("void(float64[:, ::1], int64, float64[:, ::1])")(kernel)
    finally:
        if lent:
            del vars(np)["row_stack"]
