"""First use.

Each time is the wall time of a new process with an empty cache, imports included, in one run. A
small call takes a 10×10 matrix. [Threads and compiling](usage.md#threads-and-compiling) says what
runs when.
"""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Row, duration, once

ORDER = 0
ROOT = Path(__file__).parents[2]
SETUP = "import numpy as np, matperm; dense = lambda n: np.random.default_rng(0).random((n, n))\n"
# Each call, and the size of its large matrix
CALLS = {
    'matperm.permanent(dense({}), "exact", marginals=True)': 24,
    'matperm.permanent(dense({}), "bethe", marginals=True)': 300,
    'matperm.permanent(dense({}), "modified_bethe", marginals=True)': 300,
    'matperm.permanent(dense({}), "estimate")': 100,
    "matperm.count(dense({}) > 0.2)": 24,
    "matperm.bounds(dense({}))": 100,
    "matperm.sample(dense({}), 100)": 100,
}
SMALL_ONLY = ["matperm.permanent(dense({}), marginals=True)", "matperm.plan(dense({}))"]
WALRUS = "import numpy as np, thewalrus; thewalrus.perm(np.random.default_rng(0).random((10, 10)))"


def seconds_of(*words: str, cache: str | None = None) -> float:
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache or empty, "MATPERM_INTERPRET": "1"}
        command = [sys.executable, *words]
        return once(
            lambda: subprocess.run(
                command, env=environment, cwd=ROOT, check=True, capture_output=True
            )
        )


def within(work: str, seconds: float, target: float) -> Row:
    return Row(work, duration(seconds), f"{target:g} s", seconds <= target)


def rows() -> Iterator[Row]:
    if importlib.util.find_spec("thewalrus"):
        yield Row("thewalrus, one small call", duration(seconds_of("-c", WALRUS)))
    small = [call.format(10) for call in (*CALLS, *SMALL_ONLY)]
    slowest = max(seconds_of("-c", SETUP + call) for call in small)
    yield within("one small call, of the slowest function", slowest, 3)
    demo = ("-m", "matperm", "examples/particles.mtx", "--method", "modified_bethe")
    yield within("`make demo`'s command", seconds_of(*demo), 3)
    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[0]
    yield within("the README's example", seconds_of("-c", example), 12)
    calls = "\n".join(call.format(size) for call, large in CALLS.items() for size in (10, large))
    work = "exact, both Bethe methods, estimate, `count`, `bounds` and `sample`, small and large"
    yield within(work, seconds_of("-c", SETUP + calls), 30)
    with tempfile.TemporaryDirectory() as cache:
        yield within(
            "`matperm precompile`", seconds_of("-m", "matperm", "precompile", cache=cache), 45
        )
        after = min(seconds_of("-c", SETUP + small[2], cache=cache) for _ in range(3))
    yield Row(
        "one small call after that, with the cache full", duration(after), "about 1 s", after < 1.1
    )
