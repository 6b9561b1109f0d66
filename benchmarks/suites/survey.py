"""Every form of input.

The forms are defined in `benchmarks/forms.py`, and each is timed at a tiny, a usual and a large
size. The Bethe methods give marginals too. The default method and the ten draws have a budget of
half a second, and the letter says whether the answer was e(x)act, an (e)stimate or an
(a)pproximation. `count` has one second, and gets three times the weights, rounded up. A dash is a
refusal.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

import matperm
from benchmarks.forms import FORMS
from benchmarks.timing import Heading, Row, best_time, duration

ORDER = 3.5
COLUMNS = (
    "form, size",
    "`modified_bethe`",
    "`bethe`",
    "default",
    "`bounds`",
    "`sample`",
    "`count`",
)
BUDGET = matperm.Auto(seconds=0.5)
LETTERS = {"exact": " x", "estimate": " e", "approximation": " a"}


def cell(call: Callable[[], Any], shows_kind: bool = False) -> str:
    try:
        result = call()
    except matperm.BudgetError:
        return "–"
    return duration(best_time(call, 0.2)) + (LETTERS[result.kind] if shows_kind else "")


def cells(weights: Any) -> Iterator[str]:
    for method in ("modified_bethe", "bethe"):
        yield cell(functools.partial(matperm.permanent, weights, method, marginals=True))
    yield cell(functools.partial(matperm.permanent, weights, BUDGET), shows_kind=True)
    yield cell(functools.partial(matperm.bounds, weights))
    yield cell(functools.partial(matperm.sample, weights, 10, method=BUDGET), shows_kind=True)
    if isinstance(weights, matperm.Weights):
        yield ""
    else:
        integers = (3 * weights).ceil() if sparse.issparse(weights) else np.ceil(3 * weights)
        yield cell(functools.partial(matperm.count, integers, method=matperm.Exact(seconds=1)))


def rows() -> Iterator[Heading | Row]:
    yield Heading(COLUMNS)
    for name, form in FORMS.items():
        for size in form.sizes:
            weights = form.make(np.random.default_rng(size), size)
            yield Row(f"{name}, {size:,}", " | ".join(cells(weights)))
