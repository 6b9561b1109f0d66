import math

import numpy as np
import pytest

from matperm._kernels import interpreter, lanes
from matperm._kernels.compile import kernel
from matperm._kernels.elementary import exp, log
from matperm._kernels.lanes import WIDTH, load, store


@kernel
def exp_and_log(values, exps, logs):
    for start in range(0, values.size, WIDTH):
        store(exp(load(values, start, values.size)), exps, start, values.size)
        store(log(load(values, start, values.size)), logs, start, values.size)


@kernel
def double_some(values, indices):
    total = lanes.broadcast(0.0)
    for start in range(0, indices.size, WIDTH):
        chosen = lanes.gather(values, indices, start, indices.size)
        lanes.scatter(values, indices, start, indices.size, 2 * chosen)
        total += chosen
    return lanes.total(total)


def apply(values):
    exps, logs = np.empty_like(values), np.empty_like(values)
    exp_and_log(values, exps, logs)
    return exps, logs


def test_exp_is_within_two_ulp():
    values = np.random.default_rng(0).uniform(-708, 709, 100_003)
    np.testing.assert_array_max_ulp(apply(values)[0], np.exp(values), 2)
    assert apply(np.array([0.0, -709.0, -1e300, -np.inf]))[0].tolist() == [1, 0, 0, 0]


def test_log_is_within_an_ulp_over_the_whole_range():
    rng = np.random.default_rng(0)
    ends = [5e-324, 2.3e-308, 1.0, np.finfo(float).max]
    values = np.r_[np.exp(rng.uniform(-744, 709.7, 100_000)), rng.uniform(0.5, 2, 100_000), ends]
    # With AVX-512, the log of NumPy 1.26 is itself more than an ulp off.
    np.testing.assert_array_max_ulp(apply(values)[1], list(map(math.log, values)), 1)


def test_log_of_special_values():
    logs = apply(np.array([0.0, -0.0, -1.0, -5e-324, np.nan, np.inf, -np.inf]))[1]
    np.testing.assert_array_equal(logs, [-np.inf, -np.inf, np.nan, np.nan, np.nan, np.inf, np.nan])


def test_gather_and_scatter_touch_only_their_indices():
    values = np.arange(30.0)
    assert double_some(values, np.arange(3, 25, 2, dtype=np.int32)) == sum(range(3, 25, 2))
    assert values.tolist() == [2 * k if k in range(3, 25, 2) else k for k in range(30)]


@kernel
def every_operation(a, b, indices, stop, out):
    x, y, row = load(a, 0), load(b, 0, stop), 0
    for result in (
        *(x + y, x - y, x * y, x / y, 2 - x, 1 / x),
        *(lanes.pad(x, 7.0, 0, stop), lanes.where_less(x, y, 1.0, y), lanes.maximum(x, y)),
        *(lanes.magnitude(x), lanes.square_root(x), lanes.fma(x, y, 0.0 - x * y)),
        *(lanes.shift_bits(x, 3), lanes.shift_bits(x, -52), lanes.add_bits(x, -5)),
        *(lanes.broadcast(lanes.total(x)), lanes.broadcast(lanes.largest(x))),
        lanes.broadcast(lanes.trailing_zeros(stop)),
        lanes.gather(a, indices, 0, stop),
    ):
        store(result, out[row], 0)
        row += 1
    store(x, out[row], 0, stop)
    lanes.scatter(out[row + 1], indices, 0, stop, x)


def test_plain_lanes_give_what_compiled_ones_give():
    rng = np.random.default_rng(0)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324]
    for trial in range(200):
        a, b = rng.choice([*rng.normal(size=12), *special * (trial % 2)], (2, WIDTH))
        arguments = a, b, rng.permutation(WIDTH).astype(np.int32), trial % (WIDTH + 3) - 1
        compiled, plain = np.zeros((2, 21, WIDTH))
        every_operation(*arguments, compiled)
        interpreter.run(every_operation, *arguments, plain)
        np.testing.assert_array_equal(plain, compiled)


def test_plain_lanes_check_their_bounds():
    values = np.ones(WIDTH + 1)
    assert lanes.total(load(values, WIDTH, WIDTH + 1)) == 1
    for start in (-1, 2):
        with pytest.raises(IndexError):
            load(values, start)
        with pytest.raises(IndexError):
            store(lanes.broadcast(0.0), values, start)
