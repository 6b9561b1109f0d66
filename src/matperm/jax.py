"""The log permanent as a differentiable JAX function."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback
from jax.typing import ArrayLike

from matperm._gradients import (
    NO_SECOND_DERIVATIVE,
    given_logs,
    line_shapes,
    output_shapes,
    refuse_complex,
    solve,
)
from matperm._planning.methods import Method, as_method

__all__ = ["log_permanent"]

_HostFunction = Callable[[Sequence[Any]], list[Any]]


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
    matrix, *lines = given_logs(log_weights, log_unmatched_rows, log_unmatched_cols)
    dtype = jnp.result_type(matrix := jnp.asarray(matrix), float)
    refuse_complex(any(map(jnp.iscomplexobj, (matrix, *lines))))
    logs = [jnp.asarray(part, dtype) for part in (matrix, *lines)]
    logs[1:] = map(jnp.broadcast_to, logs[1:], line_shapes(logs))
    return _value(as_method(method), logs)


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
    # Without a callback, errors keep their type.
    device = logs[0].device if logs[0].committed and len(logs[0].devices()) == 1 else None
    return [jax.device_put(output, device) for output in _on_host(method, gradients, logs)]


@_solve.defjvp
def _second_derivative(*arguments: Any) -> NoReturn:
    raise NotImplementedError(NO_SECOND_DERIVATIVE)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _call_back(method: Method, gradients: bool, logs: Sequence[Array]) -> Any:
    thread, dtype = _solver_thread(), logs[0].dtype

    def on_host(arrays: Sequence[Any]) -> list[Any]:
        return thread.submit(_on_host, method, gradients, arrays).result()

    # A buffer of bfloat16 cannot be viewed as a NumPy array.
    wide = jnp.promote_types(dtype, jnp.float32)
    types = [jax.ShapeDtypeStruct(shape, wide) for shape in output_shapes(logs, gradients)]  # type: ignore[no-untyped-call]
    outputs = jax.lax.platform_dependent(
        [part.astype(wide) for part in logs],
        cpu=functools.partial(_through_buffers, on_host, types),
        default=functools.partial(_through_copies, on_host, types),
    )
    # JAX types a callback's outputs as equal on all devices. A zero for each member passes on how
    # the inputs are sharded, and how they vary under shard_map.
    pairs, *lines = (jnp.zeros_like(part).sum(-1) for part in logs)
    zeros = sum(lines, pairs.sum(-1))
    return [
        output.astype(dtype) + jnp.expand_dims(zeros, range(zeros.ndim, output.ndim))
        for output in outputs
    ]


def _through_buffers(on_host: _HostFunction, types: list[Any], logs: list[Array]) -> Any:
    """On the CPU, ``pure_callback`` can deadlock: it waits for a copy on the pool that runs it."""

    def callback(context: Any, outputs: list[Any], inputs: list[Any]) -> None:
        for buffer, output in zip(outputs, on_host(list(map(np.asarray, inputs))), strict=True):
            np.asarray(buffer)[...] = output

    return buffer_callback(callback, types, vmap_method="broadcast_all")(logs)


def _through_copies(on_host: _HostFunction, types: list[Any], logs: list[Array]) -> Any:
    """Floats travel as bytes, since ``enable_x64`` does not reach the callback's thread."""
    dtype, cast = logs[0].dtype, jax.lax.bitcast_convert_type

    def callback(inputs: list[Array]) -> list[Any]:
        arrays = [np.ascontiguousarray(part).view(dtype)[..., 0] for part in inputs]
        return [np.ascontiguousarray(part[..., None]).view(np.uint8) for part in on_host(arrays)]

    as_bytes = functools.partial(cast, new_dtype=jnp.uint8)
    byte_types = [jax.eval_shape(as_bytes, output) for output in types]
    inputs = list(map(as_bytes, logs))
    outputs = jax.pure_callback(callback, byte_types, inputs, vmap_method="broadcast_all")
    return [cast(output, dtype) for output in outputs]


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
    outputs = solve([np.asarray(part, np.float64) for part in logs], method, gradients)
    return [output.astype(logs[0].dtype, copy=False) for output in outputs]
