import functools

import numpy as np
import pytest

import matperm
from tests.brute_force import enumerate_hessian, enumerate_logs, random_problem

torch = pytest.importorskip("torch")
from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from matperm.torch import log_permanent, marginals  # noqa: E402

METHODS = ["auto", "exact", matperm.Bethe(tol=1e-12), matperm.ModifiedBethe(tol=1e-12)]


def normal(*shape, seed=0):
    # After a backward pass has raised, PyTorch 2.4 hangs at exit on a leaf that NumPy owns.
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape))


def partial(matrix, rows, cols, method="auto"):
    return log_permanent(matrix, method, log_unmatched_rows=rows, log_unmatched_cols=cols)


def test_value_and_gradients_agree_with_enumeration():
    rng = np.random.default_rng(0)
    for _ in range(60):
        logs = [part for part in random_problem(rng) if part is not None]
        truth = enumerate_logs(*logs)
        tensors = [torch.tensor(part, requires_grad=True) for part in logs]
        call = functools.partial(partial if logs[1:] else log_permanent, *tensors)
        if truth.log_value == -np.inf:
            with torch.no_grad():
                assert call() == -np.inf
            with pytest.raises(matperm.InfeasibleError):
                call()
            continue
        value = call()
        assert value.item() == pytest.approx(truth.log_value, abs=1e-10)
        for gradient, expected in zip(torch.autograd.grad(value, tensors), truth[1:], strict=False):
            np.testing.assert_allclose(gradient, expected, atol=1e-10)


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_gradcheck(method):
    check = functools.partial(
        torch.autograd.gradcheck, check_forward_ad=True, check_batched_grad=True
    )
    matrix, rows, cols = (part.requires_grad_() for part in (normal(2, 3, 4), normal(3), normal()))
    assert check(functools.partial(log_permanent, method=method), matrix)
    assert check(functools.partial(partial, method=method), (matrix, rows, cols))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_dtype_is_kept(dtype):
    matrix = torch.zeros(2, 4, 4, dtype=dtype, requires_grad=True)
    value = partial(matrix, torch.tensor(-np.inf, dtype=torch.float64), 0.0)
    value.sum().backward()
    assert (value.dtype, value.shape, value.device) == (dtype, (2,), matrix.device)
    torch.testing.assert_close(value, torch.full((2,), np.log(24), dtype=dtype))
    torch.testing.assert_close(matrix.grad, torch.full_like(matrix, 0.25))


def test_integers_become_floats_and_a_batch_may_be_empty():
    assert log_permanent(torch.zeros(3, 3, dtype=int)).item() == pytest.approx(np.log(6))
    empty = torch.zeros(0, 3, 3, requires_grad=True)
    assert torch.autograd.grad(log_permanent(empty).sum(), empty)[0].shape == (0, 3, 3)


def test_transforms_compose():
    vmap, grad = torch.func.vmap, torch.func.grad
    stack, rows = normal(5, 3, 4), normal(3)
    truths = [enumerate_logs(matrix.numpy(), rows.numpy(), 0.0) for matrix in stack]
    one = functools.partial(partial, rows=rows, cols=0.0)
    for gradient in [
        vmap(grad(one))(stack),
        vmap(grad(one), in_dims=2)(stack.permute(1, 2, 0)),
        vmap(torch.func.jacfwd(one))(stack),
        grad(lambda x: vmap(one)(x).sum())(stack),
        grad(lambda x: grad(lambda y: y * one(x + 0).sum())(normal()))(stack),
    ]:
        np.testing.assert_allclose(gradient, [truth.marginals for truth in truths], atol=1e-12)
    shared_matrix = vmap(partial, in_dims=(None, 0, None))(stack[0], rows.expand(2, 3), 0.0)
    np.testing.assert_allclose(shared_matrix, [truths[0].log_value] * 2)


def test_compiled():
    compiled = torch.compile(lambda x: 2 * log_permanent(x + 1), backend="aot_eager")
    matrix = normal(4, 4).requires_grad_()
    compiled(matrix).backward()
    np.testing.assert_allclose(matrix.grad, 2 * enumerate_logs(normal(4, 4).numpy()).marginals)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    matrix = normal(4, 4).requires_grad_()
    checkpoint(log_permanent, matrix, use_reentrant=reentrant).backward()
    np.testing.assert_allclose(matrix.grad, enumerate_logs(normal(4, 4).numpy()).marginals)


class Model(torch.nn.Module):
    def forward(self, matrix):
        return partial(matrix, -1.0, 0.0, matperm.Exact(seconds=5))


TRACERS = {
    "make_fx": lambda model, x: make_fx(model)(x),
    "make_fx on fake tensors": lambda model, x: make_fx(model, tracing_mode="fake")(x),
    "jit.trace": torch.jit.trace,
    "export": lambda model, x: torch.export.export(model, (x,), strict=False).module(),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_graph_follows_its_input(tracer):
    graph, matrix = TRACERS[tracer](Model(), normal(3, 4, seed=1)), normal(3, 4).requires_grad_()
    truth = enumerate_logs(normal(3, 4).numpy(), -np.ones(3), np.zeros(4))
    assert graph(matrix.detach()).item() == pytest.approx(truth.log_value)
    np.testing.assert_allclose(torch.autograd.grad(graph(matrix), matrix)[0], truth.marginals)
    with forward_ad.dual_level():
        value = graph(forward_ad.make_dual(matrix.detach(), torch.ones_like(matrix)))
        assert forward_ad.unpack_dual(value).tangent.item() == pytest.approx(truth.marginals.sum())


def test_transforms_that_cannot_work_are_refused():
    matrix = normal(3, 4)
    with pytest.raises(NotImplementedError, match="outside functionalize"):
        torch.func.functionalize(log_permanent)(matrix)
    with pytest.raises(NotImplementedError, match="traced graph"):
        torch.func.jvp(make_fx(Model())(matrix), (matrix,), (matrix,))
    with pytest.raises(RuntimeError, match="another process"):
        torch.ops.matperm.solve("Exact(seconds=12345)", 0, [matrix])


def test_a_numpy_mask_forbids():
    assert log_permanent(np.ma.masked_equal([[1.0, 2], [3, 4]], 2)).item() == pytest.approx(5)


@pytest.mark.parametrize("outer", ["jacrev", "jacfwd"])
@pytest.mark.parametrize("inner", ["jacrev", "jacfwd"])
def test_second_derivatives_agree_with_enumeration_and_third_ones_raise(outer, inner):
    outer, inner, matrix = getattr(torch.func, outer), getattr(torch.func, inner), normal(3, 4)
    matrix[0, 0] = -np.inf
    truth = enumerate_hessian(matrix.numpy(), -np.ones(3), np.zeros(4))
    options = {"log_unmatched_rows": -1.0, "log_unmatched_cols": 0.0}
    value, gradient = (functools.partial(f, **options) for f in (log_permanent, marginals))
    np.testing.assert_allclose(outer(inner(value))(matrix), truth, atol=1e-8)
    np.testing.assert_allclose(outer(gradient)(matrix), truth, atol=1e-8)
    by_chain_rule = outer(inner(lambda x: value(x.exp().log())))(other := normal(2, 2))
    np.testing.assert_allclose(by_chain_rule, enumerate_hessian(other.numpy(), -1, 0), atol=1e-8)
    with pytest.raises(NotImplementedError, match="third derivative"):
        outer(inner(gradient))(matrix)


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_gradgradcheck(method):
    inputs = [part.requires_grad_() for part in (normal(2, 2, 3), normal(2), normal())]
    function = functools.partial(partial, method=method)
    assert torch.autograd.gradgradcheck(function, inputs, atol=1e-6, check_fwd_over_rev=True)


def test_losses_on_marginals_have_gradients():
    matrix, direction = normal(4, 4), normal(4, 4, seed=1)
    matrix[0, 0] = -np.inf
    hessian, logs = enumerate_hessian(matrix.numpy()), matrix.clone().requires_grad_()
    chances = marginals(logs)
    (gradient,) = torch.autograd.grad(torch.special.entr(chances).sum(), logs)
    slopes = -np.log(chances.detach().numpy() + (chances == 0).numpy())
    np.testing.assert_allclose(gradient, np.tensordot(hessian, slopes), atol=1e-8)
    expected = np.tensordot(hessian, direction)
    product = torch.autograd.functional.hvp(log_permanent, matrix, direction)[1]
    np.testing.assert_allclose(product, expected, atol=1e-8)
    traced = make_fx(lambda x: marginals(x))(normal(4, 4))
    np.testing.assert_allclose(
        torch.autograd.grad(traced(logs), logs, direction)[0], expected, atol=1e-8
    )


def test_a_first_derivative_takes_no_product(monkeypatch):
    monkeypatch.setattr("matperm._gradients.Hessian", None)
    matrix = normal(3, 3).requires_grad_()
    log_permanent(matrix).backward()
    torch.testing.assert_close(torch.func.grad(log_permanent)(matrix.detach()), matrix.grad)


@pytest.mark.parametrize("unmatched", [(None, None), (-1.0, 0.5)])
def test_members_have_their_own_sizes(unmatched):
    sizes, batch = [(3, 3), (2, 4), (3, 1), (0, 0)], torch.full((4, 3, 4), np.nan, dtype=float)
    for member, (m, n) in zip(batch, sizes, strict=True):
        member[:m, :n] = normal(m, n)

    def value(logs, n_rows, n_cols):
        options = dict(zip(["log_unmatched_rows", "log_unmatched_cols"], unmatched, strict=True))
        return log_permanent(logs, n_rows=n_rows, n_cols=n_cols, **options)

    counts = torch.tensor(sizes).T
    gradients, values = torch.func.vmap(torch.func.grad_and_value(value))(batch, *counts)
    torch.testing.assert_close(value(batch, *counts.tolist()), values)
    for gradient, found, (m, n) in zip(gradients, values, sizes, strict=True):
        truth = enumerate_logs(normal(m, n).numpy(), *unmatched)
        assert found.item() == pytest.approx(truth.log_value)
        np.testing.assert_allclose(gradient, np.pad(truth.marginals, [(0, 3 - m), (0, 4 - n)]))
    for wrong, message in [((4, 1), "0 to 3"), ((1, None), "both"), (([1, 1], 1), "broadcast")]:
        with pytest.raises(matperm.WeightsError, match=message):
            value(batch, *wrong)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.zeros(3), None, None), "shape"),
        ((torch.zeros(3, 3), 0.0, None), "both log_unmatched_rows"),
        ((torch.zeros(3, 3), torch.zeros(2), 0.0), "unmatched_rows has shape"),
        ((torch.full((3, 3), np.nan), None, None), "NaN|nan"),
        ((torch.full((3, 3), 1j), None, None), "complex"),
        ((torch.zeros(3, 3), torch.tensor(1j), 0.0), "complex"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(matperm.WeightsError, match=message):
        partial(*arguments)
