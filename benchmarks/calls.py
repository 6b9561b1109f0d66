"""The other calls, each at a tiny, a usual and a ten-times size."""

import contextlib
import functools
import importlib.util
import io
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import sparse
from scipy.io import mmwrite

import matperm
from benchmarks import families, forms
from matperm import Weights
from matperm._cli.main import main

BUDGET = matperm.Auto(seconds=0.5)


class Call(NamedTuple):
    make: Callable[[Generator, int], Any]  # This is not timed.
    run: Callable[[Any], object]
    sizes: tuple[int, int, int]
    needs: str = "matperm"

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.needs) is not None


def stack(rng: Generator, count: int) -> np.ndarray:
    return rng.random((count, 7, 7))


def bits(rng: Generator, count: int) -> np.ndarray:
    return rng.integers(0, 2, (count, 7, 7))


def with_features(make: Callable[[Generator, int], Any]) -> Callable[[Generator, int], Any]:
    def both(rng: Generator, n: int) -> tuple[Any, Any]:
        weights = make(rng, n)
        matrix = weights.matrix if isinstance(weights, Weights) else weights
        if sparse.issparse(matrix):
            return weights, [matrix, matrix.sqrt()]
        return weights, rng.random((2, *matrix.shape[-2:]))

    return both


def moments(method: Any) -> Callable[[Any], object]:
    return lambda given: matperm.moments(*given, method)


def signed(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def points(rng: Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    before = rng.random((n, 2)) * np.sqrt(n)
    return before, rng.permutation(before + 0.3 * rng.standard_normal((n, 2)))


def graph(rng: Generator, n: int) -> Any:
    from networkx import bipartite

    return bipartite.from_biadjacency_matrix(forms.ring(rng, n))


def frame(rng: Generator, n: int) -> Any:
    import pandas as pd

    pairs = forms.ring(rng, n).tocoo()
    names = np.char.add("n", np.arange(n).astype(str))
    return pd.DataFrame({"who": names[pairs.row], "what": names[pairs.col], "fit": pairs.data})


def labelled(rng: Generator, n: int) -> Weights:
    return Weights.from_frame(frame(rng, n), "who", "what", "fit")


def ragged(rng: Generator, count: int) -> list[np.ndarray]:
    return [rng.random(shape) for shape in rng.integers(3, 9, (count, 2))]


def to_frame(answer: Any) -> object:
    return answer.to_frame()


def torch_marginals(method: str) -> Callable[[np.ndarray], object]:
    def run(logs: np.ndarray) -> None:
        import torch

        from matperm.torch import marginals

        marginals(torch.tensor(logs, requires_grad=True), method).square().sum().backward()

    return run


@functools.cache
def _jax_gradient(method: str) -> Any:
    import jax

    from matperm.jax import marginals

    return jax.jit(jax.grad(lambda logs: (marginals(logs, method) ** 2).sum()))


def jax_marginals(method: str) -> Callable[[np.ndarray], object]:
    return lambda logs: _jax_gradient(method)(logs).block_until_ready()


def saved(make: Callable[[Generator, int], Any], name: str) -> Callable[[Generator, int], str]:
    """Weights as a file in the working folder."""
    writers = {".mtx": mmwrite, ".npy": np.save, ".csv": lambda *a: np.savetxt(*a, "%.4f", ",")}

    def save(rng: Generator, n: int) -> str:
        writers[os.path.splitext(name)[1]](name, make(rng, n))
        return name

    return save


def command(words: str) -> Callable[[str], object]:
    def run(file: str) -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            if main([*words.split(), file]):
                raise AssertionError(f"matperm {words} {file} failed")

    return run


LINES, MEMBERS, DENSE = (10, 10_000, 100_000), (3, 10_000, 100_000), (6, 100, 1000)
FEW = (3, 1000, 10_000)
LIBRARY = {
    "`moments`, two features, stacked 7×7": Call(with_features(stack), moments("auto"), FEW),
    "the same, `scene`": Call(with_features(forms.scene), moments("auto"), (10, 300, 3000)),
    "the same, ring": Call(with_features(forms.ring), moments("auto"), (10, 1000, 10_000)),
    "the same, dense, from draws": Call(with_features(families.uniform), moments(BUDGET), DENSE),
    "the same, dense, `loop_corrected`": Call(
        with_features(families.uniform), moments("loop_corrected"), DENSE
    ),
    "`signed_permanent`, complex": Call(
        lambda rng, n: signed(rng, (n, n)), matperm.signed_permanent, (4, 20, 23)
    ),
    "the same, stacked 7×7": Call(
        lambda rng, count: signed(rng, (count, 7, 7)), matperm.signed_permanent, MEMBERS
    ),
    "the same, stacked 7×7 integers": Call(
        lambda rng, count: 2 * bits(rng, count) - 1, matperm.signed_permanent, FEW
    ),
    "the same, 3×3 blocks of a sparse matrix": Call(
        lambda rng, count: -2 * forms.tiny_blocks(rng, count).sqrt() / 2.4,
        matperm.signed_permanent,
        (3, 100, 1000),
    ),
    "`from_points`": Call(points, lambda ends: Weights.from_points(*ends, 0.3), LINES),
    "`from_graph`, ring": Call(graph, Weights.from_graph, (10, 3000, 30_000), "networkx"),
    "`from_frame`, ring": Call(
        frame, lambda table: Weights.from_frame(table, "who", "what", "fit"), LINES, "pandas"
    ),
    "`stack`, 3 to 8 lines a side": Call(ragged, Weights.stack, FEW),
    "`given`, ring with labels": Call(
        labelled, lambda w: w.given([("n1", "n1")], forbid=[("n3", "n4")]), LINES, "pandas"
    ),
    "`given`, dense": Call(
        lambda rng, n: Weights(rng.random((n, n))),
        lambda w: w.given([(1, 1)], forbid=[(3, 4)]),
        DENSE,
    ),
    "`blocks=True`, tiny blocks": Call(
        forms.tiny_blocks, functools.partial(matperm.permanent, blocks=True), MEMBERS
    ),
    "`blocks=True`, stacked 7×7": Call(
        stack, functools.partial(matperm.permanent, blocks=True), MEMBERS
    ),
    "`to_frame` of marginals, ring with labels": Call(
        lambda *a: matperm.permanent(labelled(*a), marginals=True), to_frame, LINES, "pandas"
    ),
    "`to_frame` of marginals, stacked 7×7": Call(
        lambda *a: matperm.permanent(stack(*a), marginals=True), to_frame, MEMBERS, "pandas"
    ),
    "`to_frame` of 10 draws, ring with labels": Call(
        lambda *a: matperm.sample(labelled(*a), 10), to_frame, LINES, "pandas"
    ),
    "`to_frame` of blocks, ring with labels": Call(
        lambda *a: matperm.permanent(labelled(*a), blocks=True).blocks, to_frame, LINES, "pandas"
    ),
}
ADAPTERS = {
    f"`{name}.marginals` and a backward pass, {work}": Call(make, run(method), sizes, name)
    for name, run in (("torch", torch_marginals), ("jax", jax_marginals))
    for work, make, method, sizes in (
        ("stacked 7×7", stack, "auto", FEW),
        ("dense, `modified_bethe`", families.uniform, "modified_bethe", DENSE),
    )
}
COMMANDS = {
    f"`matperm {words}`, {work}": Call(saved(make, name), command(words), sizes)
    for work, make, name, sizes, commands in (
        ("stacked 7×7", bits, "a.npy", MEMBERS, ("--json", "bounds", "count", "signed", "plan")),
        ("stacked 7×7", stack, "a.npy", MEMBERS, ("permanent", "marginals -o b.npy")),
        (
            "ring",
            forms.ring,
            "a.mtx",
            (10, 3000, 30_000),
            ("permanent", "marginals", "best -k 10", "sample -n 10", "plan"),
        ),
        ("dense", families.uniform, "a.csv", DENSE, ("marginals --method modified_bethe",)),
        (
            "dense",
            families.uniform,
            "a.csv",
            (6, 30, 100),
            ("marginals --method bethe -o b.xlsx", "marginals --method bethe --plot b.png"),
        ),
    )
    for words in commands
}
