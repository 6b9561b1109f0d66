"""Glynn's terms, in Python that Numba compiles for CUDA.

Rows take their signs from four places. In order: a table of signed sums that a block of threads
shares; a Gray code that each thread walks; the thread's number; and the last row's is fixed. A
thread keeps its column sums in registers, which needs one compilation for each ``n``.
"""

from collections.abc import Callable

from numba import cuda, float64, uint32

from matperm._kernels.arrays import Floats

# Table entries that a thread uses at once. With more, the compiler stops unrolling the columns.
_GROUP = 4


@cuda.jit(device=True)  # type: ignore[untyped-decorator]
def _sign(bits: int) -> float:
    return -1.0 if bits & 1 else 1.0


def kernel_for(n: int, table_rows: int, gray_rows: int, threads: int) -> Callable[..., None]:
    """It sets ``by_block[:, block]`` to the sums of a block's terms and of their magnitudes."""
    groups, steps = (1 << (table_rows - 1)) // _GROUP, 1 << gray_rows

    def sum_terms(a: Floats, first_thread: int, by_block: Floats) -> None:
        table = cuda.shared.array((groups, n, _GROUP), float64)
        by_thread = cuda.shared.array((2, threads), float64)
        sums = cuda.local.array(n, float64)
        plus, minus = cuda.local.array(_GROUP, float64), cuda.local.array(_GROUP, float64)
        thread = cuda.threadIdx.x

        # The table's last row is positive; subtracting an entry gives the other patterns.
        for col in range(thread, n, threads):
            for entry in range(groups * _GROUP):
                signed = 0.0
                for row in range(table_rows):
                    signed += _sign(entry >> row) * a[row, col]
                table[entry // _GROUP, col, entry % _GROUP] = signed
        cuda.syncthreads()

        pattern = (first_thread + cuda.grid(1)) << gray_rows
        for col in range(n):
            sums[col] = 0.0
        for row in range(table_rows, n):
            for col in range(n):
                sums[col] += _sign(pattern >> (row - table_rows)) * a[uint32(row), col]

        value = lost = size = 0.0
        for step in range(steps):
            for group in range(groups):
                entries = table[uint32(group)]
                for k in range(_GROUP):
                    plus[k], minus[k] = sums[0] + entries[0, k], sums[0] - entries[0, k]
                for col in range(1, n):
                    for k in range(_GROUP):
                        plus[k] *= sums[col] + entries[col, k]
                        minus[k] *= sums[col] - entries[col, k]
                term = 0.0
                for k in range(_GROUP):
                    term += _sign(k ^ k >> 1) * (plus[k] - minus[k])
                    size += abs(plus[k]) + abs(minus[k])
                term *= _sign(cuda.popc(group) + step)
                # Knuth's error-free sum, as on the processor.
                new = value + term
                taken = new - value
                value, lost = new, lost + ((value - (new - taken)) + (term - taken))
            flipping = cuda.ffs(step + 1) - 1
            change = -2 * _sign((step ^ step >> 1) >> flipping)
            for col in range(n):
                sums[col] += change * a[uint32(table_rows + flipping), col]

        by_thread[0, thread], by_thread[1, thread] = (
            _sign(cuda.popc(pattern)) * (value + lost),
            size,
        )
        half = threads // 2
        while half:
            cuda.syncthreads()
            if thread < half:
                for part in range(2):
                    by_thread[part, thread] += by_thread[part, thread + half]
            half //= 2
        if thread == 0:
            for part in range(2):
                by_block[part, cuda.blockIdx.x] = by_thread[part, 0]

    return sum_terms
