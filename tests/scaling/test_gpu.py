"""The GPU path: in a simulator everywhere, and on a card where there is one."""

import math

import numpy as np
import pytest

from benchmarks import families
from matperm import BudgetError, Exact, permanent
from matperm._algorithms.exact.glynn import gpu
from tests.methods.exact.references import derangements, hard_matrices


def test_the_kernel_in_a_simulator(python):
    permanent(np.random.default_rng(0).random((24, 24)), "exact")  # Compiles for both processes.
    script = """
        from tests.scaling import simulated

        simulated.check_every_term_is_summed_once()
        simulated.check_the_whole_call()
        print("checked")
    """
    assert python.run(script, NUMBA_ENABLE_CUDASIM="1") == "checked"


def test_a_missing_gpu_is_an_error_even_for_a_small_matrix(python):
    script = """
        import matperm

        try:
            matperm.permanent([[1, 2], [3, 4]], matperm.Exact(device="cuda"))
        except RuntimeError as error:
            print(error)
    """
    message = python.run(script, CUDA_VISIBLE_DEVICES="")
    assert "no usable GPU" in message
    assert "matperm[cuda]" in message


def test_an_unknown_device_is_refused():
    with pytest.raises(ValueError, match="device must be 'cpu' or 'cuda', not 'gpu'"):
        Exact(device="gpu")


@pytest.fixture(scope="module")
def cuda():
    try:
        gpu.require()
    except RuntimeError:
        pytest.skip("there is no GPU")
    return Exact(device="cuda")


@pytest.mark.parametrize("n", [28, 31, 35])
def test_derangements_on_a_card(cuda, n):
    result, truth = permanent(families.derangements(n), cuda), math.log(derangements(n))
    assert result.log_interval[0] <= truth <= result.log_interval[1]
    assert abs(result.log_value - truth) < 1e-10


def test_a_card_agrees_with_the_processor(cuda):
    rng = np.random.default_rng(0)
    for matrix in [*hard_matrices(rng, 28).values(), rng.random((27, 29)), rng.random((3, 28, 28))]:
        ours, theirs = permanent(matrix, cuda).log_value, permanent(matrix, "exact").log_value
        np.testing.assert_allclose(ours, theirs, rtol=1e-15, atol=1e-10)


def test_marginals_stay_on_the_processor(cuda):
    matrix = np.random.default_rng(0).random((28, 28))
    ours, theirs = (permanent(matrix, method, marginals=True) for method in (cuda, "exact"))
    np.testing.assert_array_equal(ours.marginals, theirs.marginals)


def test_a_card_has_a_limit_too(cuda):
    with pytest.raises(BudgetError, match="limit of 600 s"):
        permanent(np.random.default_rng(0).random((56, 56)), cuda)
