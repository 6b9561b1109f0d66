"""Without AVX-512.

The main ratios again, in a process where Numba, NumPy, PyTorch and JAX are all held to AVX2.
This section is rebuilt only on a machine that has AVX-512.
"""

import itertools
import json
import os
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

from benchmarks.suites import adapters, belief, estimate, exact
from benchmarks.timing import Row
from matperm._kernels.lanes import WIDTH

ORDER = 7
HELD_TO_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi2,+fma",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ATEN_CPU_CAPABILITY": "avx2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def rows() -> Iterator[Row]:
    if WIDTH < 8:
        return
    command, environment = [sys.executable, "-m", __name__], os.environ | HELD_TO_AVX2
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    for line in output.splitlines():
        yield Row(*json.loads(line))


def ratios() -> Iterator[Row]:
    groups = {
        "Bethe": itertools.chain(belief.beside_baseline(), belief.beside_stone_soup()),
        "Exact": itertools.chain(exact.dense_rows(np.random.default_rng(0)), exact.tracking_rows()),
        "Estimate": estimate.time_to_tolerance(),
        "Adapters": adapters.gradients(),
    }
    for name, group in groups.items():
        yield from (row._replace(work=f"{name}: {row.work}") for row in group if row.target)


if __name__ == "__main__":
    for row in ratios():
        print(json.dumps(row, default=bool))
