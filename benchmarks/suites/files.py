"""Files and the command line

Files are read from the page cache, with every library already loaded. The command line is timed
as a whole process, with its kernels compiled.
"""

import contextlib
import functools
import gzip
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import matperm
from benchmarks.timing import Row, best_time, duration, once

ORDER = 6

_SIZE = 2000


def _beside(work: str, ours: float, theirs: float, peer: str, most: float | None) -> Row:
    measured = f"{duration(ours)}: **{ours / theirs:.2f} times** the {duration(theirs)} of {peer}"
    return (
        Row(work, measured, f"at most {most:g} times", ours <= most * theirs)
        if most
        else Row(work, measured)
    )


def _refuse(path: Path) -> None:
    with contextlib.suppress(matperm.WeightsError):
        matperm.read(path)
        raise AssertionError(f"{path.name} was not refused")


def _command(*words: object) -> float:
    line = [sys.executable, "-m", "matperm", *map(str, words)]
    run = functools.partial(subprocess.run, line, check=True, capture_output=True)
    run()
    return best_time(run, 2)


def rows() -> Iterator[Row]:
    from scipy.io import mmread, mmwrite
    from scipy.sparse import random_array

    rng = np.random.default_rng(0)
    uniform = rng.random((_SIZE, _SIZE))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.csv")
        for name, matrix, form in (
            ("19-digit floats", uniform, "%.18e"),
            ("4-digit floats", uniform, "%.4f"),
            ("zeros and ones", uniform < 0.5, "%d"),
        ):
            np.savetxt(path, matrix, form, ",")
            readers = (lambda: matperm.read(path), lambda: np.loadtxt(path, delimiter=","))
            # In turns, so that a slow spell of the machine falls on both.
            ours, theirs = np.min([list(map(once, readers)) for _ in range(5)], axis=0).tolist()
            yield _beside(f"2,000×2,000 CSV of {name}", ours, theirs, "`numpy.loadtxt`", 2)

        sparse = Path(folder, "weights.mtx")
        mmwrite(sparse, random_array((10**5, 10**5), density=1e-4, random_state=rng))
        ours, theirs = (best_time(functools.partial(f, sparse)) for f in (matperm.read, mmread))
        yield _beside("Matrix Market, a million entries", ours, theirs, "`mmread`", None)

        header = b"%%MatrixMarket matrix coordinate real general\n1000000000000 1 1\n"
        for name, data in (
            ("a header that claims 10¹² rows", header),
            ("a gzip that expands to 80 GB", gzip.compress(b"0," * 2**22) * 10_000),
        ):
            path.write_bytes(data)
            seconds = best_time(lambda: _refuse(path))
            yield Row(f"Refusing {name}", duration(seconds), "2 s", seconds <= 2)

        seconds = _command("--help")
        yield Row("`matperm --help`", duration(seconds), "0.3 s", seconds <= 0.3)
        np.savetxt(path, uniform[:8, :8], delimiter=",")
        yield Row("`matperm FILE` on an 8×8 CSV", duration(_command(path)))
