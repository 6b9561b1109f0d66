"""The log permanent and the marginals as differentiable PyTorch functions."""

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import _set_fwd_grad_enabled, unpack_dual

from matperm._gradients import (
    GRADIENT,
    HESSIAN_PRODUCT,
    NO_THIRD_DERIVATIVE,
    VALUE,
    cut_to_sizes,
    given_logs,
    line_shapes,
    output_shapes,
    refuse_complex,
    solve,
)
from matperm._planning.methods import METHODS, Method, as_method

__all__ = ["log_permanent", "marginals"]

# An operator takes only plain arguments, so it is given a method's name or repr, as a key here.
_methods: dict[str, Method] = {}


def log_permanent(  # noqa: PLR0913
    log_weights: Tensor,
    method: str | Method = "auto",
    *,
    log_unmatched_rows: Tensor | float | None = None,
    log_unmatched_cols: Tensor | float | None = None,
    n_rows: Tensor | Sequence[int] | int | None = None,
    n_cols: Tensor | Sequence[int] | int | None = None,
) -> Tensor:
    """The log permanent of ``exp(log_weights)``. Its gradient is the marginals.

    Args:
        log_weights: Shape ``(..., m, n)``, with ``-inf`` to forbid a pair.
        method: As for ``matperm.permanent``. A budget in seconds is for the whole batch.
        log_unmatched_rows: The log weight at which a row may stay unassigned; it broadcasts to
            ``(..., m)``.
        log_unmatched_cols: The same for columns. Give both or neither.
        n_rows: Each member's own number of rows, in a padded batch; it broadcasts to ``(...)``.
            Whatever the padding holds is ignored.
        n_cols: The same for columns. Give both or neither.

    Returns:
        Shape ``(...)``, with the dtype and device of ``log_weights``. The work is done on the CPU
        in double precision.

    Raises:
        InfeasibleError: A gradient is needed, and some member has no assignment.
        NotImplementedError: A third derivative is taken, or the call is under ``functionalize``.
    """
    logs = log_weights, log_unmatched_rows, log_unmatched_cols
    return _output(VALUE, method, logs, (n_rows, n_cols))


def marginals(  # noqa: PLR0913
    log_weights: Tensor,
    method: str | Method = "auto",
    *,
    log_unmatched_rows: Tensor | float | None = None,
    log_unmatched_cols: Tensor | float | None = None,
    n_rows: Tensor | Sequence[int] | int | None = None,
    n_cols: Tensor | Sequence[int] | int | None = None,
) -> Tensor:
    """Each pair's probability, in the shape of ``log_weights``. It is differentiable once.

    The arguments are those of ``log_permanent``, of which it is the gradient.
    """
    logs = log_weights, log_unmatched_rows, log_unmatched_cols
    return _output(GRADIENT, method, logs, (n_rows, n_cols))


def _output(*arguments: Any) -> Tensor:
    # Dynamo would otherwise try to trace the NumPy and Numba code below.
    call: Any = _untraced_output
    if torch.compiler.is_compiling():
        call = torch.compiler.disable(call)  # type: ignore[no-untyped-call]
    output: Tensor = call(*arguments)
    return output


def _untraced_output(order: int, method: str | Method, given: Any, sizes: Any) -> Tensor:
    matrix, *lines = given_logs(*given)
    dtype = torch.result_type(matrix := torch.as_tensor(matrix), 1.0)
    refuse_complex(any(torch.is_tensor(part) and part.is_complex() for part in (matrix, *lines)))
    as_tensor = functools.partial(torch.as_tensor, device=matrix.device)
    logs = [as_tensor(part, dtype=dtype) for part in (matrix, *lines)]
    logs[1:] = map(Tensor.expand, logs[1:], line_shapes(logs))
    settings = as_method(method)
    key = method if isinstance(method, str) else repr(method)
    _methods[key] = settings
    return _apply(key, order, *cut_to_sizes(logs, sizes, torch, as_tensor))[order]


def _needs_backward(arrays: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(part.requires_grad for part in arrays)


def _apply(method: str, order: int, *arrays: Tensor) -> tuple[Tensor, ...]:
    """If a backward pass may follow, one solve serves both passes."""
    function: Any = _Product if order == HESSIAN_PRODUCT else _Solve
    order = GRADIENT if order == VALUE and _needs_backward(arrays) else order
    try:
        outputs: tuple[Tensor, ...] = function.apply(method, order, *arrays)
    except RuntimeError as error:
        # PyTorch gives this name to an autograd.Function in a place that does not support one.
        if "custom_function_call" not in str(error):
            raise
        raise NotImplementedError(
            "log_permanent cannot run under torch.func.functionalize, nor in a traced graph that "
            "torch.func then differentiates. Call it outside functionalize, as it mutates "
            "nothing; for a traced graph, use backward() or trace the gradient itself"
        ) from error
    return outputs


def _saved(ctx: Any, saved: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """The logs and the marginals. Checkpointing lets the saved tensors be read only once."""
    logs = saved[: ctx.n_logs]
    # In forward mode and some nested transforms, no input required a gradient.
    return logs, saved[ctx.n_logs :] or _apply(ctx.method, GRADIENT, *logs)[1:]


def _where_possible(marginals: Sequence[Tensor], vectors: Sequence[Tensor | None]) -> list[Tensor]:
    """A derivative may be infinite at a forbidden pair, as that of log 0 is."""
    return [
        torch.zeros_like(part) if vector is None else torch.where(part == 0, 0, vector)
        for part, vector in zip(marginals, vectors, strict=True)
    ]


def _product(method: str, logs: Sequence[Tensor], vectors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    fixed = map(_Undifferentiable.apply, logs)
    return _apply(method, HESSIAN_PRODUCT, *fixed, *vectors)


class _Operator(torch.autograd.Function):
    """From the method, the order and the arrays, to the outputs of ``solve``."""

    @staticmethod
    def forward(method: str, order: int, *arrays: Tensor) -> tuple[Tensor, ...]:
        return tuple(torch.ops.matperm.solve(method, order, list(arrays)))

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *inputs: Any) -> tuple[Any, int]:
        method, order, *arrays = inputs
        stacked = (
            part.expand(info.batch_size, *part.shape) if dim is None else part.movedim(dim, 0)
            for part, dim in zip(arrays, in_dims[2:], strict=True)
        )
        return _apply(method, order, *stacked), 0


class _Solve(_Operator):
    """The value, and perhaps the marginals."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
        ctx.method, _, *logs = inputs
        ctx.n_logs, ctx.has_marginals = len(logs), len(output) > 1
        ctx.set_materialize_grads(False)  # Marginals that no loss uses must cost no product.
        ctx.save_for_backward(*logs, *output[1:])
        ctx.save_for_forward(*logs, *output[1:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        (logs, marginals), (of_value, *of_marginals) = _saved(ctx, ctx.saved_tensors), cotangents
        terms: list[Sequence[Tensor]] = []
        if of_value is not None:
            (pairs, *lines), scale = marginals, of_value[..., None]
            terms.append([scale[..., None] * pairs, *(scale * line for line in lines)])
        if any(part is not None for part in of_marginals):
            terms.append(_product(ctx.method, logs, _where_possible(marginals, of_marginals)))
        sums = [functools.reduce(torch.add, parts) for parts in zip(*terms, strict=True)]
        return None, None, *(sums or [None] * ctx.n_logs)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        # PyTorch turns forward mode off here, so an outer level of it would silently get zeros.
        with _set_fwd_grad_enabled(True):
            logs, marginals = _saved(ctx, [unpack_dual(part).primal for part in ctx.saved_tensors])  # type: ignore[no-untyped-call]
            moves = _where_possible(marginals, tangents[2:])
            pairs, *lines = ((m * move).sum(-1) for m, move in zip(marginals, moves, strict=True))
            of_marginals = _product(ctx.method, logs, moves) if ctx.has_marginals else ()
            return sum(lines, pairs.sum(-1)), *of_marginals


class _Product(_Operator):
    """It is linear and symmetric in the directions, and so is its own derivative in those."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
        ctx.method, logs = inputs[0], inputs[2 : 2 + len(output)]
        ctx.save_for_backward(*logs)
        ctx.save_for_forward(*logs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        products = _apply(ctx.method, HESSIAN_PRODUCT, *ctx.saved_tensors, *cotangents)
        return *[None] * (2 + len(products)), *products

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> tuple[Tensor, ...]:
        logs = ctx.saved_tensors
        return _apply(ctx.method, HESSIAN_PRODUCT, *logs, *tangents[2 + len(logs) :])


class _Undifferentiable(torch.autograd.Function):
    """The logs as a product takes them, so that its derivative in them is an error and not zero."""

    generate_vmap_rule = True

    @staticmethod
    def forward(logs: Tensor) -> Tensor:
        return logs.view_as(logs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *derivatives: Tensor) -> NoReturn:
        raise NotImplementedError(NO_THIRD_DERIVATIVE)

    jvp = backward


def _solve(method: str, order: int, logs: list[Tensor]) -> list[Tensor]:
    if method not in _methods and method not in METHODS:
        raise RuntimeError(
            f"this graph was traced in another process with the method {method}; call "
            "log_permanent with those settings once before running it"
        )
    # NumPy has no bfloat16. Other casts are left to NumPy, since PyTorch's threads would keep
    # spinning after one, and slow ours.
    wide = torch.promote_types(logs[0].dtype, torch.float32)
    arrays = [part.to(wide).numpy(force=True) for part in logs]
    outputs = solve(as_method(_methods.get(method, method)), order, arrays)
    with np.errstate(over="ignore"):
        outputs = [np.asarray(output, arrays[0].dtype, "C") for output in outputs]
    return [torch.from_numpy(output).to(logs[0]) for output in outputs]


def _fake_solve(method: str, order: int, logs: list[Tensor]) -> list[Tensor]:
    return [logs[0].new_empty(shape) for shape in output_shapes(order, logs)]


def _differentiable_solve(method: str, order: int, logs: list[Tensor]) -> list[Tensor]:
    """A traced graph holds the operator without ``_Solve``, which is put back around it here."""
    if _needs_backward(logs) or any(unpack_dual(part).tangent is not None for part in logs):  # type: ignore[no-untyped-call]
        return list(_apply(method, order, *logs))
    with torch._C._AutoDispatchBelowAutograd():
        return list(torch.ops.matperm.solve(method, order, logs))


# Tracers record a registered operator, where they would freeze the value that NumPy computed.
torch.library.define("matperm::solve", "(str method, int order, Tensor[] logs) -> Tensor[]")
torch.library.impl("matperm::solve", "default", _solve)
torch.library.impl("matperm::solve", "Autograd", _differentiable_solve)
torch.library.register_fake("matperm::solve", _fake_solve)
