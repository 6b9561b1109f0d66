"""The interpreter against compiled code, and the switch from one to the other."""

import itertools
import json
import math
import threading

import numpy as np
import pytest

from matperm._kernels import first_calls, interpreter
from matperm._kernels.compile import hot, hot_kernel, kernel
from matperm._kernels.lanes import WIDTH, broadcast, load, store
from matperm._kernels.random import random_bits, uniform
from tests.environments.tiny_runs import tiny_runs

WORDS = [0, 1, -1, 7, -13, 2**31 - 1, -(2**31), 2**62 + 12345, 2**63 - 1, 1 - 2**63]
FLOATS = [0.0, -0.0, 1.0, -2.5, 1e-320, 1e308, math.inf, -math.inf, math.nan]
_ODD = np.uint64(0x9E3779B97F4A7C15)


@hot_kernel
def integer_arithmetic(words, narrow, out):
    (a, b), unsigned = (words[0], words[1]), np.uint64(words[0])
    narrow[0], narrow[1] = a, b
    for small in narrow:
        out[0] += small * small << 20
    out[1], out[2], out[3] = a * b >> 5, a + b >> 1, a // b + a % b
    out[4], out[5] = unsigned * _ODD >> np.uint64(60), ~unsigned >> 3
    out[6], out[7] = (a > 0) + (b > 0) - ~(a > b), np.uint32(-np.int64(a < b))
    out[8] = uniform(random_bits(a, b)) * 2.0**53
    out[9] = (unsigned ^ b) >> 1
    return a - b


@hot_kernel
def float_arithmetic(a, b, out):
    out[0], out[1], out[2], out[3] = a / b, a**b, min(a, b), max(a, b)
    out[4], out[5], out[6], out[7] = math.log(a), math.exp(a), math.sqrt(a), math.log1p(a)
    out[8], out[9], out[10] = np.log(a), np.rint(a), math.lgamma(abs(a))
    out[11] = a
    out[11] /= b


def test_integers_wrap_and_widen_as_in_compiled_code():
    for pair in itertools.product(WORDS, repeat=2):
        compiled, plain = ((np.array(pair), np.zeros(2, "i4"), np.zeros(10, "i8")) for _ in "ab")
        assert interpreter.run(integer_arithmetic, *plain) == integer_arithmetic(*compiled)
        assert [a.tolist() for a in plain] == [a.tolist() for a in compiled], pair


def test_floats_overflow_and_divide_by_zero_as_in_compiled_code():
    for pair in itertools.product(FLOATS, repeat=2):
        compiled, plain = np.zeros((2, 12))
        float_arithmetic(*pair, compiled)
        interpreter.run(float_arithmetic, *pair, plain)
        np.testing.assert_allclose(plain, compiled, rtol=1e-14, err_msg=str(pair))


@hot
def bump(record):
    record["count"] += 1


@kernel
def churn(values, records, rng, rounds):
    for _ in range(rounds):
        store(load(values, 0, 3) + broadcast(rng.random()), values, 0, 3)
        values[-1] += 1
        bump(records[0])
        records[1] = records[0]
    return values[0]


def churn_arguments(rounds):
    return np.ones(WIDTH), np.zeros(2, [("count", "i8")]), np.random.default_rng(0), rounds


def test_a_call_that_runs_out_of_steps_leaves_its_arguments_as_they_were():
    values, records, rng, _ = arguments = churn_arguments(1000)
    with pytest.raises(interpreter.Unfinished):
        interpreter.attempt(churn, arguments, interpreter.Allowance(1000))
    assert (values.tolist(), records["count"].tolist()) == ([1] * WIDTH, [0, 0])
    assert rng.random() == np.random.default_rng(0).random()


@kernel
def fill_by_method(values):
    values[0] += 1
    values[1:].fill(values[0])


@kernel
def add_in_place(values):
    values[0] += 1
    values += 1


@pytest.fixture
def first_use(tmp_path, monkeypatch):
    """Gives a kernel as a new process would find it, with a cache that starts empty."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(first_calls.policy, "may_interpret", True)
    monkeypatch.setattr(first_calls.policy, "share", 1.0)
    monkeypatch.setattr(first_calls.policy, "jobs", [])
    monkeypatch.setattr("matperm._kernels.workers.spare_cores", lambda: 0)
    monkeypatch.setattr(first_calls, "_STEPS_PER_KERNEL", 20_000)
    monkeypatch.setattr(first_calls, "_STEPS_PER_BYTE", 0)

    def fresh(entry):
        first_calls._account_of.cache_clear()
        monkeypatch.setattr("matperm._kernels.build._kernels", {})
        return kernel(entry.py_func)

    yield fresh
    first_calls._account_of.cache_clear()


@pytest.mark.parametrize(("function", "result"), [(fill_by_method, [1, 1]), (add_in_place, [2, 1])])
def test_what_could_not_be_undone_is_left_to_compiled_code(first_use, function, result):
    (function := first_use(function))(values := np.zeros(2))
    assert values.tolist() == result
    assert function.wrappers


def test_a_long_call_switches_part_way_and_gives_the_same_answer(first_use):
    function, rounds = first_use(churn), 100_000
    assert function(*churn_arguments(1)) == 1 + np.random.default_rng(0).random()
    assert not function.wrappers
    arguments = churn_arguments(rounds)
    assert function(*arguments) == pytest.approx(1 + np.random.default_rng(0).random(rounds).sum())
    assert arguments[1]["count"].tolist() == [rounds, rounds]


@pytest.mark.parametrize(("size", "rounds"), [(WIDTH, 20), (10**4, 0), (10**4, 20)])
def test_a_call_with_large_arrays_is_interpreted_only_if_it_does_next_to_nothing(
    first_use, monkeypatch, size, rounds
):
    monkeypatch.setattr(first_calls, "_FEWEST_STEPS", 500)
    (function := first_use(churn))(np.ones(size), *churn_arguments(rounds)[1:])
    assert bool(function.wrappers) == (size > WIDTH and rounds > 0)


def test_threads_that_switch_keep_each_others_writes(first_use):
    function, values = first_use(churn), np.zeros((4, WIDTH))
    threads = [
        threading.Thread(target=function, args=(row, *churn_arguments(100 * 3**k)[1:]))
        for k, row in enumerate(values)
    ]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert values[:, -1].tolist() == [100, 300, 900, 2700]


@pytest.mark.parametrize("is_one_process", [True, False])
def test_many_small_calls_end_up_compiled_and_cached(first_use, is_one_process):
    function, compiled = first_use(churn), []
    for _ in range(10):
        function = function if is_one_process else first_use(churn)
        function(*churn_arguments(1))
        compiled.append(bool(function.wrappers))
    assert compiled == sorted(compiled)
    assert (compiled[0], compiled[-1]) == (False, True)


def test_a_kernel_whose_file_has_changed_is_compiled_from_its_bytecode(install):
    script = """
    import pathlib, matperm.probe
    file = pathlib.Path(matperm.probe.__file__)
    file.write_text(file.read_text().replace("* x", "+ x"))
    print(matperm.probe.scaled(21))
    """
    assert install.run(script, MATPERM_INTERPRET="1") == "42"


SMALL_CALLS = """
import json, sys, warnings
import numpy as np
from matperm import *
from matperm._kernels.build import notice
warnings.simplefilter("error")
notice.only_on_a_terminal = False
dense = np.random.default_rng(0).random((10, 10))
part = Weights(np.tril(dense[:5, :7], 1), unmatched_rows=0.5, unmatched_cols=2.0)
floats, exact = [], [count((dense * 99).astype(int)), count(dense > 0.5), str(plan(dense))]
for weights in (dense, part):
    for method in ("auto", "exact", "estimate", "bethe", "modified_bethe", "loop_corrected"):
        result = permanent(weights, method, marginals=True)
        floats += [result.log_value, *result.marginals.flat]
    floats += [bounds(weights).log_lower, bounds(weights).log_upper]
    exact.append(sample(weights, 50, rng=0).columns.tolist())
print(json.dumps([floats, exact, notice.is_given]))
"""


def test_small_first_calls_compile_nothing_and_agree_with_compiled_code(python, tmp_path):
    fresh = {"MATPERM_INTERPRET": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    floats, exact, has_compiled = json.loads(python.run(SMALL_CALLS, **fresh))
    expected = json.loads(python.run(SMALL_CALLS))
    assert not has_compiled
    assert exact == expected[1]
    np.testing.assert_allclose(floats, expected[0], rtol=0, atol=1e-12)


def test_with_no_compiler_every_algorithm_keeps_within_its_arrays_and_agrees(python):
    script = """
    import json, warnings
    from tests.environments.tiny_runs import tiny_runs
    warnings.simplefilter("error")
    print(json.dumps(tiny_runs()))
    """
    floats, integers = json.loads(python.run(script, NUMBA_DISABLE_JIT="1"))
    expected = tiny_runs()
    assert integers == expected[1]
    np.testing.assert_allclose(floats, expected[0], rtol=1e-12, atol=1e-12)
