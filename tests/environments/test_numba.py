"""Each test names an assumption that ``_kernels/internals.py`` makes about Numba's internals.

If one fails with a new Numba, the function in its name is the one to mend.
"""

import ast
import collections
import gc
import inspect
import pickle
import re
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

from matperm._kernels import first_calls, internals, lanes
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from tests.environments.compiled_code import PACKAGE, compiled_functions

PUBLIC = re.compile(r"numba(\.(types|config|TypingError|extending\.\w+|cuda|float64|uint32))?")


class Pair(NamedTuple):
    values: np.ndarray
    count: int


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))


@hot
def scaled(x, factor=3):
    return x * factor


@jitable
def tail(values):
    return Pair(values[1:], 0)


@hot_kernel
def first_of_tail(values):
    return tail(values).values[0]


@kernel
def add_up(pair):
    copy = tail(pair.values.copy()).values
    return scaled(first_of_tail(copy)) + scaled(factor=pair.count, x=1) + copy[0]


def test_no_other_file_imports_them():
    found = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = [prefix + alias.name for alias in node.names]
                if any(n.startswith("numba") and not PUBLIC.fullmatch(n) for n in names):
                    found.add(path.name)
    assert found == {"internals.py"}


def test_define_translate_and_optimise_link_helpers_and_kernels():
    assert add_up(Pair(np.array([1.0, 10.0, 100.0]), 5)) == 3 * 100 + 5 + 10


def test_wrap_leaks_no_references():
    pair = Pair(np.ones(3), 1)
    add_up(pair), first_of_tail(pair.values), gc.collect()
    before = sys.getrefcount(pair.values)
    for _ in range(10):
        add_up(pair), first_of_tail(pair.values)
    after = sys.getrefcount(pair.values)
    assert after == before


def test_wrap_passes_on_errors_and_arrays():
    @kernel
    def halves(values):
        if not values.size:
            raise ValueError("no values")
        return values / 2

    assert halves(np.array([4.0])).tolist() == [2]
    with pytest.raises(ValueError, match="no values"):
        halves(np.empty(0))


def test_translate_divides_by_zero_and_optimise_keeps_compensated_sums():
    @hot_kernel
    def lost_over(a, b, zero):
        return (b - ((a + b) - a)) / zero

    assert lost_over(1.0, 1e-20, 0.0) == np.inf


def test_entry_is_asked_only_once_for_each_type():
    asked = []

    def missing(entry, kinds):
        asked.append(kinds)
        return first_calls.find(entry, kinds)

    entry = internals.Entry(first_of_tail.py_func, missing)
    assert [entry(np.arange(2, dtype=kind)) for kind in "ddii"] == [1] * 4
    assert [str(kind.dtype) for (kind,) in asked] == ["float64", "int32"]


def test_entry_pickles_by_name():
    assert pickle.loads(pickle.dumps(add_up)) is add_up


def test_widened_gives_constants_and_narrow_integers_one_type():
    kinds = numba.types.literal(3), numba.int32, numba.uint64
    assert internals.widened(kinds) == (numba.int64, numba.int64, numba.uint64)


def test_describe_type_tells_fields_and_layouts_apart():
    other = collections.namedtuple("Pair", ["count", "values"])
    arrays = np.ones(4), np.ones(4)[::2], np.frombuffer(bytes(8)), np.ones(4, [("a", float)])
    values = [other(np.ones(4), 1), *(Pair(array, 1) for array in arrays)]
    assert len({repr(internals.describe_type(numba.typeof(value))) for value in values}) == 5


def test_translate_refuses_an_address_that_another_process_would_not_have():
    large = np.ones(10**6)

    @kernel
    def look_up(index):
        return large[index]

    with pytest.raises(TypeError, match="may not hold an address"):
        look_up(0)


def test_python_function_loads_code_without_importing_the_compiler(install):
    script = """
    import sys
    from matperm.probe import scaled
    print(scaled(21), "numba.np.linalg" in sys.modules)
    """
    assert [install.run(script) for _ in range(2)] == ["42 True", "42 False"]


def test_compiling_holds_a_lock_that_a_forked_child_does_not_inherit(install):
    script = """
    import gc, multiprocessing, threading, time
    from matperm._kernels.internals import compiling
    from matperm.probe import scaled

    def hold():
        with compiling():
            held.set()
            time.sleep(0.2)

    def answer(x):
        return scaled(x), gc.isenabled()

    held = threading.Event()
    threading.Thread(target=hold).start()
    held.wait()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.apply(answer, [21]))
    """
    if sys.platform == "win32":
        pytest.skip("needs fork")
    assert install.run(script) == "42 True"


def test_no_helper_crashes_when_python_calls_it(monkeypatch):
    # The kernels that helpers call are interpreted, so that none is compiled for these arguments.
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    helpers = [f for f in compiled_functions() if not isinstance(f, internals.Entry)]
    helpers += [f for _, f in inspect.getmembers(lanes, inspect.isfunction) if f.__name__[0] != "_"]
    assert len(helpers) > 100
    answered = 0
    for helper in helpers:
        assert inspect.isfunction(helper)
        try:
            with np.errstate(over="ignore"):
                helper(*[1] * helper.__code__.co_argcount)
        except (AttributeError, TypeError, ValueError):
            continue
        answered += 1
    assert answered > 10
