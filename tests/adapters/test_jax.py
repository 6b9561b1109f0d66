import functools
import os

import numpy as np
import pytest

import matperm
from tests.brute_force import enumerate_hessian, enumerate_logs
from tests.environments.conftest import python  # noqa: F401

jax = pytest.importorskip("jax")
import jax.numpy as jnp  # noqa: E402
from jax.test_util import check_grads  # noqa: E402

from matperm.jax import log_permanent, marginals  # noqa: E402
from tests.adapters.jax_on_devices import check_double_precision  # noqa: E402

RNG = np.random.default_rng(0)
STACK, ROWS, COLS = (RNG.standard_normal(shape) for shape in [(5, 3, 4), 3, 4])
SQUARE = STACK[0, :, :3]


@pytest.fixture(autouse=True)
def double_precision():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


def with_misses(matrix, rows=ROWS, cols=COLS, method="auto"):
    return log_permanent(matrix, method, log_unmatched_rows=rows, log_unmatched_cols=cols)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("scale", [1, 300])
def test_value_and_gradients_agree_with_enumeration(wrap, scale):
    logs = scale * np.where(np.eye(3, 4), -np.inf, STACK[0]), scale * ROWS, scale * COLS
    truth = enumerate_logs(*logs)
    value, gradients = wrap(jax.value_and_grad(with_misses, (0, 1, 2)))(*logs)
    for found, expected in zip([value, *gradients], truth, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)
    assert wrap(with_misses)(*logs) == pytest.approx(truth.log_value)


@pytest.mark.parametrize(
    "method", ["exact", matperm.Bethe(tol=1e-12), matperm.ModifiedBethe(tol=1e-12)], ids=str
)
def test_check_grads(method):
    check_grads(functools.partial(log_permanent, method=method), (STACK,), order=1)
    check_grads(functools.partial(with_misses, method=method), (STACK, ROWS, 0.3), order=2)


def test_transforms_compose():
    truths = [enumerate_logs(matrix, ROWS, COLS) for matrix in STACK]
    for gradient in [
        jax.jit(jax.vmap(jax.grad(with_misses)))(STACK),
        jax.vmap(jax.grad(with_misses), in_axes=2)(STACK.transpose(1, 2, 0)),
        jax.vmap(jax.jacfwd(with_misses))(STACK),
        jax.grad(lambda x: jax.vmap(jax.jit(with_misses))(x).sum())(STACK),
        jax.grad(lambda x: jax.lax.map(jax.checkpoint(with_misses), x).sum())(STACK),
    ]:
        np.testing.assert_allclose(gradient, [truth.marginals for truth in truths], atol=1e-12)
    shared_matrix = jax.vmap(with_misses, (None, 0))(STACK[0], np.stack([ROWS, ROWS]))
    np.testing.assert_allclose(shared_matrix, [truths[0].log_value] * 2)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64])
def test_dtype_is_kept(dtype):
    call = jax.value_and_grad(lambda x: with_misses(x, -np.inf, np.zeros(4)))
    matrix = jax.device_put(jnp.zeros((4, 4), dtype), jax.devices()[-1])
    for value, gradient in (call(matrix), jax.jit(call)(matrix)):
        assert (value.dtype, gradient.dtype, value.device) == (dtype, dtype, matrix.device)
        assert float(value) == pytest.approx(np.log(24), rel=4 * float(jnp.finfo(dtype).eps))
        np.testing.assert_allclose(gradient.astype(float), 0.25)


def test_the_library_keeps_its_subnormal_numbers_under_jit(monkeypatch):
    def halve_the_least_normal(*arguments):
        return [np.log(np.finfo(float).tiny / np.array(2.0))]

    monkeypatch.setattr("matperm.jax.solve", halve_the_least_normal)
    assert jax.jit(log_permanent)(SQUARE) == pytest.approx(-1023 * np.log(2))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="sets the affinity")
def test_large_stacks_on_one_core_and_two_devices(python):  # noqa: F811
    script = """
    import os
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    from tests.adapters.jax_on_devices import check_all
    check_all()
    print("right")
    """
    devices = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    assert python.run(script, **devices) == "right"


def test_the_callback_for_accelerators_keeps_double_precision(monkeypatch):
    def on_an_accelerator(logs, cpu, default):
        traced.append(logs)
        return default(logs)

    traced = []
    monkeypatch.setattr(jax.lax, "platform_dependent", on_an_accelerator)
    jax.config.update("jax_enable_x64", False)
    check_double_precision(100)  # A larger stack could deadlock this callback on the CPU.
    assert traced


def test_integers_become_floats():
    assert log_permanent(np.zeros((3, 3), int)) == pytest.approx(np.log(6))


@pytest.mark.parametrize("outer", [jax.jacrev, jax.jacfwd])
@pytest.mark.parametrize("inner", [jax.jacrev, jax.jacfwd])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_second_derivatives_agree_with_enumeration_and_third_ones_raise(outer, inner, wrap):
    hessian = outer(inner(wrap(with_misses)))(STACK[0])
    np.testing.assert_allclose(hessian, enumerate_hessian(STACK[0], ROWS, COLS), atol=1e-8)
    with pytest.raises(NotImplementedError, match="third derivative"):
        outer(inner(wrap(marginals)))(SQUARE)


def test_an_entropy_of_the_marginals_has_a_gradient():
    logs = np.where(np.eye(3), -np.inf, SQUARE)
    gradient = jax.jit(jax.grad(lambda x: jax.scipy.special.entr(marginals(x)).sum()))(logs)
    slopes = -np.log(enumerate_logs(logs).marginals + np.eye(3))
    np.testing.assert_allclose(gradient, np.tensordot(enumerate_hessian(logs), slopes), atol=1e-8)


def test_members_have_their_own_sizes():
    call = jax.jit(lambda logs, m, n: marginals(logs, n_rows=m, n_cols=n))
    sizes = np.array([(3, 3), (2, 4), (3, 1), (0, 0), (3, 4)])
    for found, logs, (m, n) in zip(call(STACK, *sizes.T), STACK, sizes, strict=True):
        truth = enumerate_logs(logs[:m, :n]).marginals
        np.testing.assert_allclose(found, np.pad(truth, [(0, 3 - m), (0, 4 - n)]))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="is nan"):
        call(STACK, 4, 4).block_until_ready()


def test_no_assignment_has_a_value_but_no_gradient():
    forbidden = jnp.full((2, 2), -jnp.inf)
    assert jax.jit(log_permanent)(forbidden) == -np.inf
    with pytest.raises(matperm.InfeasibleError):
        jax.grad(log_permanent)(forbidden)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="no assignment exists"):
        jax.jit(jax.grad(log_permanent))(forbidden).block_until_ready()


def test_bad_input():
    with pytest.raises(matperm.WeightsError, match="unmatched_cols has shape"):
        jax.jit(with_misses)(SQUARE)
    with pytest.raises(matperm.WeightsError, match="complex"):
        log_permanent(1j * SQUARE)
    with pytest.raises(ValueError, match="unknown method"):
        log_permanent(SQUARE, "sinkhorn")
