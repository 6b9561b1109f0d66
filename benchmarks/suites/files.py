"""Files and the command line

Files are read from the page cache, with every library already loaded. The peers do not look for
labels, lost digits or repeated pairs. The command line is timed as a whole process, with its
kernels compiled.
"""

import contextlib
import functools
import gzip
import importlib.util
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import matperm
from benchmarks.timing import Row, best_time, duration, once, speedup
from matperm._files.write import Labels, marginals_output, write

ORDER = 6

_SIZE = 2000


def _beside(work: str, times: list[float], peer: str, most: float | None = None) -> Row:
    ours, theirs = times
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


def _in_turns(ours: Callable[[], object], theirs: Callable[[], object]) -> list[float]:
    """So that a slow spell of the machine falls on both."""
    return np.min([[once(ours), once(theirs)] for _ in range(5)], axis=0).tolist()


def tables(folder: Path, uniform: np.ndarray) -> Iterator[Row]:
    path, loadtxt = folder / "weights.csv", functools.partial(np.loadtxt, delimiter=",")
    for name, matrix, form in (
        ("19-digit floats", uniform, "%.18e"),
        ("zeros and ones", uniform < 0.5, "%d"),
        ("4-digit floats", uniform, "%.4f"),
    ):
        np.savetxt(path, matrix, form, ",")
        times = _in_turns(lambda: matperm.read(path), lambda: loadtxt(path))
        yield _beside(f"2,000×2,000 CSV of {name}", times, "`numpy.loadtxt`", 2)
    european = folder / "european.csv"
    european.write_text(path.read_text().replace(",", ";").replace(".", ","))
    times = _in_turns(lambda: matperm.read(european), lambda: loadtxt(path))
    yield _beside("The same with decimal commas", times, "`numpy.loadtxt` on points")
    if importlib.util.find_spec("pandas"):
        import pandas as pd

        pd.DataFrame(uniform[:1000, :1000].round(4)).where(lambda x: x < 0.5).to_csv(path)
        ours = functools.partial(matperm.read, path, empty=0, header=True)
        times = _in_turns(ours, lambda: pd.read_csv(path).fillna(0))
        yield _beside("1,000×1,000 CSV with half its cells empty", times, "`pandas.read_csv`")
    path = folder / "weights.json"
    path.write_text(json.dumps(uniform[:1000, :1000].tolist()))
    times = _in_turns(lambda: matperm.read(path), lambda: np.array(json.loads(path.read_text())))
    yield _beside("1,000×1,000 JSON", times, "`json.loads`")


def lists(folder: Path) -> Iterator[Row]:
    from scipy.io import mmread, mmwrite
    from scipy.sparse import coo_array, random_array

    matrix = random_array((10**5, 10**5), density=1e-4, random_state=np.random.default_rng(0))
    mmwrite(path := folder / "weights.mtx", matrix)
    times = _in_turns(lambda: matperm.read(path), lambda: mmread(path).tocsr())
    yield _beside("Matrix Market, a million entries", times, "`mmread` and `tocsr`", 2)

    def unchecked() -> object:
        ends = np.loadtxt(edges, int)
        return coo_array((np.ones(len(ends)), tuple(ends.T))).tocsr()

    np.savetxt(edges := folder / "graph.edges", np.c_[matrix.row, matrix.col], "%d")
    times = _in_turns(lambda: matperm.read(edges, bipartite=True, gaps="ignore"), unchecked)
    yield _beside("An edge list, a million lines", times, "`numpy.loadtxt` and `tocsr`")


def writing(folder: Path, matrix: np.ndarray) -> Iterator[Row]:
    path = folder / "marginals.csv"
    ours, theirs = _in_turns(
        lambda: write(path, marginals_output(matrix, None, Labels(None, None))),
        lambda: np.savetxt(path, matrix, delimiter=","),
    )
    yield speedup("Writing 1,000×1,000 marginals as CSV", ours, theirs, "`numpy.savetxt`", None)


def refusals(folder: Path) -> Iterator[Row]:
    path = folder / "oversized"
    header = b"%%MatrixMarket matrix coordinate real general\n1000000000000 1 1\n"
    for name, data in (
        ("a header that claims 10¹² rows", header),
        ("a gzip that expands to 80 GB", gzip.compress(b"0," * 2**22) * 10_000),
    ):
        path.write_bytes(data)
        seconds = best_time(lambda: _refuse(path))
        yield Row(f"Refusing {name}", duration(seconds), "2 s", seconds <= 2)


def commands(folder: Path, uniform: np.ndarray) -> Iterator[Row]:
    seconds = _command("--help")
    yield Row("`matperm --help`", duration(seconds), "0.3 s", seconds <= 0.3)
    np.savetxt(path := folder / "small.csv", uniform[:8, :8], delimiter=",")
    yield Row("`matperm FILE` on an 8×8 CSV", duration(_command(path)))
    np.savetxt(path := folder / "large.csv", uniform[:1000, :1000], "%.4f", ",")
    seconds = _command("marginals", path, "--method", "modified_bethe")
    yield Row("`matperm marginals` by `modified_bethe`, 1,000×1,000 CSV to CSV", duration(seconds))


def rows() -> Iterator[Row]:
    uniform = np.random.default_rng(0).random((_SIZE, _SIZE))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from tables(folder, uniform)
        yield from lists(folder)
        yield from writing(folder, uniform[:1000, :1000].copy())
        yield from refusals(folder)
        yield from commands(folder, uniform)
