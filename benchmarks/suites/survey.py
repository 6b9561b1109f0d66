"""Every form of input, and every call.

The forms are defined in `benchmarks/forms.py` and the calls in `benchmarks/calls.py`. Each is timed
at a tiny, a usual and a large size. The Bethe methods give marginals too, and `best` gives ten
assignments. The default method and the ten draws have a budget of half a second, and the letter
says whether the answer was e(x)act, an (e)stimate or an (a)pproximation. `count` has one second,
and gets three times the weights, rounded up. A dash is a refusal. Commands run in a process that
has already started.
"""

import contextlib
import functools
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

import matperm
from benchmarks.calls import ADAPTERS, BUDGET, COMMANDS, LIBRARY, Call
from benchmarks.forms import FORMS
from benchmarks.timing import Heading, Row, best_time, duration

ORDER = 3.5
BETHE_METHODS = ("modified_bethe", "loop_corrected", "bethe")
LETTERS = {"exact": " x", "estimate": " e", "approximation": " a"}


def cell(call: Callable[[], Any], shows_kind: bool = False) -> str:
    """A short first call may be loading code. A long one is not repeated, to save time."""
    start = time.perf_counter()
    try:
        result = call()
    except matperm.BudgetError:
        return "–"
    if (seconds := time.perf_counter() - start) < 1:
        seconds = best_time(call, 0.02)
    return duration(seconds) + (LETTERS[result.kind] if shows_kind else "")


def cells(weights: Any) -> Iterator[str]:
    for method in BETHE_METHODS:
        yield cell(functools.partial(matperm.permanent, weights, method, marginals=True))
    yield cell(functools.partial(matperm.permanent, weights, BUDGET), shows_kind=True)
    yield cell(functools.partial(matperm.bounds, weights))
    yield cell(functools.partial(matperm.best, weights, 10))
    yield cell(functools.partial(matperm.sample, weights, 10, method=BUDGET), shows_kind=True)
    if isinstance(weights, matperm.Weights):
        yield ""
    else:
        integers = (3 * weights).ceil() if sparse.issparse(weights) else np.ceil(3 * weights)
        yield cell(functools.partial(matperm.count, integers, method=matperm.Exact(seconds=1)))


def call_row(work: str, call: Call) -> Row:
    times = []
    for size in call.sizes:
        run = functools.partial(call.run, call.make(np.random.default_rng(size), size))
        if not times:
            run()  # The first call may import a library.
        times.append(f"{size:,}: {cell(run)}")
    return Row(work, " | ".join(times))


def rows() -> Iterator[Heading | Row]:
    matperm.precompile()
    names = (f"`{name}`" for name in BETHE_METHODS)
    yield Heading(("form, size", *names, "default", "`bounds`", "`best`", "`sample`", "`count`"))
    for name, form in FORMS.items():
        for size in form.sizes:
            weights = form.make(np.random.default_rng(size), size)
            yield Row(f"{name}, {size:,}", " | ".join(cells(weights)))
    yield Heading(("call", "tiny", "usual", "large"))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        calls = (LIBRARY | ADAPTERS | COMMANDS).items()
        found = [call_row(work, call) for work, call in calls if call.is_installed]
    yield from found
