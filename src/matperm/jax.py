"""The log permanent as a differentiable JAX function."""

import functools
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from matperm._algorithms.method import Method
from matperm._gradients import NO_SECOND_DERIVATIVE, full_shapes, solve, unmatched_pair
from matperm._planning.table import as_method

__all__ = ["log_permanent"]


def log_permanent(
    log_weights: ArrayLike,
    method: str | Method = "auto",
    *,
    log_unmatched_rows: ArrayLike | None = None,
    log_unmatched_cols: ArrayLike | None = None,
) -> Array:
    """The log permanent of ``exp(log_weights)``. Its gradient is the marginals.

    Args:
        log_weights: Shape ``(..., m, n)``, with ``-inf`` to forbid a pair.
        method: As for ``matperm.permanent``; a static argument under ``jit``. A budget in seconds
            is for the whole batch, with the axes that ``vmap`` adds.
        log_unmatched_rows: The log weight at which a row may stay unassigned; it broadcasts to
            ``(..., m)``.
        log_unmatched_cols: The same for columns. Give both or neither.

    Returns:
        Shape ``(...)``, with the dtype and device of ``log_weights``. The work is done on the host
        in double precision.

    Raises:
        InfeasibleError: A gradient is taken, and some member has no assignment. Under ``jit`` and
            ``vmap``, JAX wraps this and other errors about values in one of its own.
        NotImplementedError: A second derivative is taken.
    """
    matrix = jnp.asarray(log_weights)
    dtype = jnp.result_type(matrix, float)
    parts = [matrix, *unmatched_pair(log_unmatched_rows, log_unmatched_cols)]
    logs = [jnp.asarray(part, dtype) for part in parts]
    return _value(as_method(method), list(map(jnp.broadcast_to, logs, full_shapes(logs))))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value(method: Method, logs: Sequence[Array]) -> Array:
    return _solve(method, False, logs)[0]


@_value.defjvp
def _first_derivative(method: Method, primals: Any, tangents: Any) -> tuple[Array, Array]:
    value, *gradients = _solve(method, True, *primals)
    # A forbidden pair's tangent may be infinite, as that of log 0 is.
    pairs, *lines = (
        (marginals * jnp.where(marginals == 0, 0, tangent)).sum(-1)
        for marginals, tangent in zip(gradients, tangents[0], strict=True)
    )
    return value, sum(lines, pairs.sum(-1))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _solve(method: Method, gradients: bool, logs: Sequence[Array]) -> list[Array]:
    if any(isinstance(part, jax.core.Tracer) for part in logs):
        traced: list[Array] = _call_back(method, gradients, logs)
        return traced
    # Called directly, errors keep their type.
    device = logs[0].device if logs[0].committed and len(logs[0].devices()) == 1 else None
    return [jax.device_put(output, device) for output in _on_host(method, gradients, logs)]


@_solve.defjvp
def _second_derivative(*arguments: Any) -> NoReturn:
    raise NotImplementedError(NO_SECOND_DERIVATIVE)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _call_back(method: Method, gradients: bool, logs: Sequence[Array]) -> Any:
    shapes = [logs[0].shape[:-2], *(part.shape for part in logs if gradients)]
    outputs = [jax.ShapeDtypeStruct(shape, logs[0].dtype) for shape in shapes]  # type: ignore[no-untyped-call]
    thread = _solver_thread()

    def callback(logs: Sequence[Array]) -> list[Any]:
        return thread.submit(_on_host, method, gradients, list(map(np.asarray, logs))).result()

    return jax.pure_callback(callback, outputs, logs, vmap_method="broadcast_all")


@functools.cache
def _solver_thread() -> Executor:
    """A thread with ordinary arithmetic, started while tracing.

    XLA's threads flush subnormal numbers to zero. Workers started from one would inherit that, and
    keep it for every later call of the library.
    """
    executor = ThreadPoolExecutor(1, thread_name_prefix="matperm-jax")
    executor.submit(int).result()
    return executor


def _on_host(method: Method, gradients: bool, logs: Sequence[Any]) -> list[Any]:
    # The library takes no bfloat16. Complex numbers stay so, to be refused.
    wide = np.promote_types(logs[0].dtype, np.float64)
    outputs = solve([np.asarray(part).astype(wide, copy=False) for part in logs], method, gradients)
    return [output.astype(logs[0].dtype, copy=False) for output in outputs]
