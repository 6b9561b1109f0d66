"""The log permanent as a differentiable PyTorch function."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from matperm._algorithms.method import Method
from matperm._gradients import NO_SECOND_DERIVATIVE, full_shapes, solve, unmatched_pair
from matperm._planning.table import as_method

__all__ = ["log_permanent"]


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
        NotImplementedError: A second derivative is taken.
    """
    if torch.compiler.is_compiling():
        # Dynamo would otherwise try to trace the NumPy and Numba code below.
        untraced: Any = torch.compiler.disable(_log_permanent)  # type: ignore[no-untyped-call]
        value: Tensor = untraced(log_weights, method, log_unmatched_rows, log_unmatched_cols)
        return value
    return _log_permanent(log_weights, method, log_unmatched_rows, log_unmatched_cols)


def _log_permanent(log_weights: Tensor, method: str | Method, rows: Any, cols: Any) -> Tensor:
    matrix = torch.as_tensor(log_weights)
    dtype = torch.result_type(matrix, 1.0)
    logs = [matrix, *unmatched_pair(rows, cols)]
    logs = [torch.as_tensor(part, dtype=dtype, device=matrix.device) for part in logs]
    logs = [part.expand(shape) for part, shape in zip(logs, full_shapes(logs), strict=True)]
    return _apply(as_method(method), False, *logs)[0]


def _apply(method: Method, gradients: bool, *logs: Tensor) -> tuple[Tensor, ...]:
    """If a backward pass is in sight, one solve serves both passes."""
    gradients |= torch.is_grad_enabled() and any(part.requires_grad for part in logs)
    outputs: tuple[Tensor, ...] = _Solve.apply(method, gradients, *logs)  # type: ignore[no-untyped-call]
    return outputs


def _marginals(ctx: Any) -> Sequence[Tensor]:
    logs, marginals = ctx.saved_tensors[: ctx.n_logs], ctx.saved_tensors[ctx.n_logs :]
    if not marginals:  # Forward mode, and some nested transforms, give no notice.
        marginals = _apply(ctx.method, True, *(part.detach() for part in logs))[1:]
    return [_Undifferentiable.apply(part, *logs) for part in marginals]  # type: ignore[no-untyped-call]


class _Solve(torch.autograd.Function):
    """From the method, whether marginals are wanted, and the logs, to the value and marginals."""

    @staticmethod
    def forward(method: Method, gradients: bool, *logs: Tensor) -> tuple[Tensor, ...]:
        # NumPy has no bfloat16. Complex numbers stay so, to be refused.
        # Other casts are left to NumPy: PyTorch's threads would spin on after one, and slow ours.
        wide = torch.promote_types(logs[0].dtype, torch.float32)
        outputs = solve([part.to(wide).numpy(force=True) for part in logs], method, gradients)
        return tuple(torch.from_numpy(output).to(logs[0]) for output in outputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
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
