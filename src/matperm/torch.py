"""The log permanent as a differentiable PyTorch function."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from matperm._gradients import (
    NO_SECOND_DERIVATIVE,
    given_logs,
    line_shapes,
    output_shapes,
    refuse_complex,
    solve,
)
from matperm._planning.methods import METHODS, Method, as_method

__all__ = ["log_permanent"]

# An operator takes only plain arguments, so it is given a method's name or repr, as a key here.
_methods: dict[str, Method] = {}


def log_permanent(
    log_weights: Tensor,
    method: str | Method = "auto",
    *,
    log_unmatched_rows: Tensor | float | None = None,
    log_unmatched_cols: Tensor | float | None = None,
) -> Tensor:
    """The log permanent of ``exp(log_weights)``. Its gradient is the marginals.

    Args:
        log_weights: Shape ``(..., m, n)``, with ``-inf`` to forbid a pair.
        method: As for ``matperm.permanent``. A budget in seconds is for the whole batch.
        log_unmatched_rows: The log weight at which a row may stay unassigned; it broadcasts to
            ``(..., m)``.
        log_unmatched_cols: The same for columns. Give both or neither.

    Returns:
        Shape ``(...)``, with the dtype and device of ``log_weights``. The work is done on the CPU
        in double precision.

    Raises:
        InfeasibleError: A gradient is needed, and some member has no assignment.
        NotImplementedError: A second derivative is taken, or the call is under ``functionalize``.
    """
    if torch.compiler.is_compiling():
        # Dynamo would otherwise try to trace the NumPy and Numba code below.
        untraced: Any = torch.compiler.disable(_log_permanent)  # type: ignore[no-untyped-call]
        value: Tensor = untraced(log_weights, method, log_unmatched_rows, log_unmatched_cols)
        return value
    return _log_permanent(log_weights, method, log_unmatched_rows, log_unmatched_cols)


def _log_permanent(log_weights: Tensor, method: str | Method, rows: Any, cols: Any) -> Tensor:
    matrix, *lines = given_logs(log_weights, rows, cols)
    dtype = torch.result_type(matrix := torch.as_tensor(matrix), 1.0)
    refuse_complex(any(torch.is_tensor(part) and part.is_complex() for part in (matrix, *lines)))
    logs = [torch.as_tensor(part, dtype=dtype, device=matrix.device) for part in (matrix, *lines)]
    logs[1:] = map(Tensor.expand, logs[1:], line_shapes(logs))
    settings = as_method(method)
    key = method if isinstance(method, str) else repr(method)
    _methods[key] = settings
    return _apply(key, False, *logs)[0]


def _apply(method: str, gradients: bool, *logs: Tensor) -> tuple[Tensor, ...]:
    """If a backward pass may follow, one solve serves both passes."""
    gradients |= torch.is_grad_enabled() and any(part.requires_grad for part in logs)
    try:
        outputs: tuple[Tensor, ...] = _Solve.apply(method, gradients, *logs)  # type: ignore[no-untyped-call]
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


def _marginals(ctx: Any) -> Sequence[Tensor]:
    saved = ctx.saved_tensors  # Checkpointing allows only one read.
    logs, marginals = saved[: ctx.n_logs], saved[ctx.n_logs :]
    if not marginals:  # In forward mode and some nested transforms, no input requires a gradient.
        marginals = _apply(ctx.method, True, *(part.detach() for part in logs))[1:]
    return [_Undifferentiable.apply(part, *logs) for part in marginals]  # type: ignore[no-untyped-call]


class _Solve(torch.autograd.Function):
    """From the method, whether marginals are wanted, and the logs, to the value and marginals."""

    @staticmethod
    def forward(method: str, gradients: bool, *logs: Tensor) -> tuple[Tensor, ...]:
        return tuple(torch.ops.matperm.solve(method, gradients, list(logs)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
        ctx.method, _, *logs = inputs
        ctx.n_logs, ctx.n_marginals = len(logs), len(output) - 1
        ctx.mark_non_differentiable(*output[1:])
        ctx.save_for_backward(*logs, *output[1:])
        ctx.save_for_forward(*logs, *output[1:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        pairs, *lines = _marginals(ctx)
        scale = cotangents[0][..., None]
        return None, None, scale[..., None] * pairs, *(scale * line for line in lines)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> tuple[Tensor | None, ...]:
        pairs, *lines = (
            torch.where(marginals == 0, 0, marginals * tangent).sum(-1)
            for marginals, tangent in zip(_marginals(ctx), tangents[2:], strict=True)
        )
        return sum(lines, pairs.sum(-1)), *[None] * ctx.n_marginals

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *inputs: Any) -> tuple[Any, int]:
        method, gradients, *logs = inputs
        stacked = (
            part.expand(info.batch_size, *part.shape) if dim is None else part.movedim(dim, 0)
            for part, dim in zip(logs, in_dims[2:], strict=True)
        )
        return _apply(method, gradients, *stacked), 0


class _Undifferentiable(torch.autograd.Function):
    """Marginals that depend on the logs, so that their derivative is an error and not zero."""

    generate_vmap_rule = True

    @staticmethod
    def forward(marginals: Tensor, *logs: Tensor) -> Tensor:
        return marginals.view_as(marginals)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *derivatives: Tensor) -> NoReturn:
        raise NotImplementedError(NO_SECOND_DERIVATIVE)

    jvp = backward


def _solve(method: str, gradients: bool, logs: list[Tensor]) -> list[Tensor]:
    if method not in _methods and method not in METHODS:
        raise RuntimeError(
            f"this graph was traced in another process with the method {method}; call "
            "log_permanent with those settings once before running it"
        )
    # NumPy has no bfloat16. Other casts are left to NumPy, since PyTorch's threads would keep
    # spinning after one, and slow ours.
    wide = torch.promote_types(logs[0].dtype, torch.float32)
    arrays = [part.to(wide).numpy(force=True) for part in logs]
    outputs = solve(arrays, as_method(_methods.get(method, method)), gradients)
    return [torch.from_numpy(output).to(logs[0]).contiguous() for output in outputs]


def _fake_solve(method: str, gradients: bool, logs: list[Tensor]) -> list[Tensor]:
    return [logs[0].new_empty(shape) for shape in output_shapes(logs, gradients)]


def _differentiable_solve(method: str, gradients: bool, logs: list[Tensor]) -> list[Tensor]:
    """A traced graph holds the operator without ``_Solve``, which is put back around it here."""
    needs_backward = torch.is_grad_enabled() and any(part.requires_grad for part in logs)
    if needs_backward or any(unpack_dual(part).tangent is not None for part in logs):  # type: ignore[no-untyped-call]
        return list(_apply(method, gradients, *logs))
    with torch._C._AutoDispatchBelowAutograd():
        return list(torch.ops.matperm.solve(method, gradients, logs))


# Tracers record a registered operator, where they would freeze the value that NumPy computed.
torch.library.define("matperm::solve", "(str method, bool gradients, Tensor[] logs) -> Tensor[]")
torch.library.impl("matperm::solve", "default", _solve)
torch.library.impl("matperm::solve", "Autograd", _differentiable_solve)
torch.library.register_fake("matperm::solve", _fake_solve)
