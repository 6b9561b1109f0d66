import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from scipy import sparse

from matperm import Bethe, ConvergenceError, ModifiedBethe, Weights, permanent

METHODS = pytest.mark.parametrize("method", ["modified_bethe", "bethe", "exact", "auto"])


@METHODS
def test_a_stack_equals_its_members(method):
    rng = np.random.default_rng(0)
    stack = rng.random((40, 30, 4, 6)) * (rng.random((40, 30, 4, 6)) < 0.5)
    rows, cols = rng.random((30, 4)), rng.random(6)
    result = permanent(
        Weights(stack, unmatched_rows=rows, unmatched_cols=cols), method, marginals=True
    )
    assert result.log_value.shape == result.sweeps.shape == (40, 30)
    for i, j in rng.integers(0, 30, (20, 2)):
        weights = Weights(stack[i, j], unmatched_rows=rows[j], unmatched_cols=cols)
        member = permanent(weights, method, marginals=True)
        for name in ("log_value", "sweeps", "marginals", "unmatched_rows", "unmatched_cols"):
            np.testing.assert_array_equal(getattr(result, name)[i, j], getattr(member, name))


def test_workers_do_not_change_the_answer():
    stack = np.random.default_rng(0).random((2000, 5, 5))
    stack[::100] = np.eye(5) + np.roll(np.eye(5), 1, axis=1) * 0.9999  # Too slow for the quick pass
    alone = permanent(stack, "modified_bethe", marginals=True, workers=1)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for workers in (3, pool):
            shared = permanent(stack, "modified_bethe", marginals=True, workers=workers)
            np.testing.assert_array_equal(shared.log_value, alone.log_value)
            np.testing.assert_array_equal(shared.marginals, alone.marginals)


@METHODS
@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (2, 0, 0), (0, 3, 3)])
def test_empty_input(method, shape):
    result = permanent(np.ones(shape), method, marginals=True)
    np.testing.assert_array_equal(result.value, np.ones(shape[:-2]), strict=True)
    assert result.marginals.shape == shape
    assert (result.unmatched_cols == 1).all()


def test_many_blocks_stay_sparse():
    matrix = sparse.kron(sparse.eye(25_000), np.ones((2, 2)), format="csr")
    result = permanent(matrix, "modified_bethe", marginals=True)
    assert result.log_value == pytest.approx(25_000 * np.log(2), rel=1e-12)
    assert type(result.marginals) is type(matrix)
    np.testing.assert_allclose(result.marginals.data, 0.5)


def test_the_result_is_frozen_picklable_and_one_line():
    result = permanent([[1, 2], [3, 4]], "modified_bethe")
    assert (result.kind, result.log_interval, result.confidence) == ("approximation", None, None)
    assert repr(pickle.loads(pickle.dumps(result))) == (
        "<permanent 10 (log 2.302585093), approximation by modified_bethe>"
    )
    with pytest.raises(AttributeError, match="frozen"):
        result.log_value = 0
    with pytest.raises(AttributeError, match="marginals=True"):
        _ = result.marginals


@pytest.mark.parametrize(("entry", "text"), [(1e200, r"1e\+400"), (1e-200, "1e-400")])
def test_a_value_outside_floats_points_to_the_log(entry, text):
    for weights in (entry * np.eye(2), [np.eye(2), entry * np.eye(2)]):
        with pytest.raises(OverflowError, match=f"{text} does not fit in a float; use log_value"):
            _ = permanent(weights, "bethe").value


def test_running_out_of_sweeps_raises_with_the_last_iterate():
    stack = [np.eye(6), np.random.default_rng(0).random((6, 6))]
    with pytest.raises(ConvergenceError, match=r"stack member 1: .* after 4 sweeps") as caught:
        permanent(stack, ModifiedBethe(max_sweeps=4), marginals=True)
    last = pickle.loads(pickle.dumps(caught.value)).result
    assert last.sweeps.tolist() == [0, 4]
    assert last.log_value == pytest.approx(permanent(stack, "modified_bethe").log_value, abs=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: permanent([[1]], "beth"), "unknown method 'beth'"),
        (lambda: permanent([[1]], Bethe), "unknown method"),
        (lambda: permanent([[1]], "bethe", workers=0), "workers must be"),
        (lambda: Bethe(tol=0), "tol must"),
        (lambda: Bethe(max_sweeps=1.5), "max_sweeps must"),
        (lambda: Bethe(damping=1), "damping must"),
        (lambda: ModifiedBethe(init=[0, 0]), "init must"),
        (lambda: permanent(np.ones((3, 3)), ModifiedBethe(init=[1, 0])), "each of 3 rows"),
        (lambda: permanent(np.ones((2, 3)), ModifiedBethe(reorder=False)), "needs a square"),
    ],
)
def test_bad_settings_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
