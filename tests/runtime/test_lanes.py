import numpy as np

from matperm._kernels import lanes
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
    np.testing.assert_array_max_ulp(apply(values)[1], np.log(values), 1)


def test_log_of_special_values():
    logs = apply(np.array([0.0, -0.0, -1.0, -5e-324, np.nan, np.inf, -np.inf]))[1]
    np.testing.assert_array_equal(logs, [-np.inf, -np.inf, np.nan, np.nan, np.nan, np.inf, np.nan])


def test_gather_and_scatter_touch_only_their_indices():
    values = np.arange(30.0)
    assert double_some(values, np.arange(3, 25, 2, dtype=np.int32)) == sum(range(3, 25, 2))
    assert values.tolist() == [2 * k if k in range(3, 25, 2) else k for k in range(30)]
