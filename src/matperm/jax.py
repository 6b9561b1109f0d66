"""The log permanent and the marginals as differentiable JAX functions."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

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
from matperm._planning.methods import Method, as_method

__all__ = ["log_permanent", "marginals"]

_HostFunction = Callable[[Sequence[Any]], list[Any]]


def log_permanent(  # noqa: PLR0913
    log_weights: ArrayLike,
    method: str | Method = "auto",
    *,
    log_unmatched_rows: ArrayLike | None = None,
    log_unmatched_cols: ArrayLike | None = None,
    n_rows: ArrayLike | Sequence[int] | None = None,
    n_cols: ArrayLike | Sequence[int] | None = None,
) -> Array:
    """The log permanent of ``exp(log_weights)``. Its gradient is the marginals.

    Args:
        log_weights: Shape ``(..., m, n)``, with ``-inf`` to forbid a pair.
        method: As for ``matperm.permanent``; a static argument under ``jit``. A budget in seconds
            is for the whole batch, with the axes that ``vmap`` adds.
        log_unmatched_rows: The log weight at which a row may stay unassigned; it broadcasts to
            ``(..., m)``.
        log_unmatched_cols: The same for columns. Give both or neither.
        n_rows: Each member's own number of rows, in a padded batch; it broadcasts to ``(...)``.
            Whatever the padding holds is ignored.
        n_cols: The same for columns. Give both or neither.

    Returns:
        Shape ``(...)``, with the dtype and device of ``log_weights``. The work is done on the host
        in double precision.

    Raises:
        InfeasibleError: A gradient is taken, and some member has no assignment. Under ``jit`` and
            ``vmap``, JAX wraps this and other errors about values in one of its own.
        NotImplementedError: A third derivative is taken.
    """
    logs = _logs(log_weights, log_unmatched_rows, log_unmatched_cols, (n_rows, n_cols))
    return _value(as_method(method), logs)


def marginals(  # noqa: PLR0913
    log_weights: ArrayLike,
    method: str | Method = "auto",
    *,
    log_unmatched_rows: ArrayLike | None = None,
    log_unmatched_cols: ArrayLike | None = None,
    n_rows: ArrayLike | Sequence[int] | None = None,
    n_cols: ArrayLike | Sequence[int] | None = None,
) -> Array:
    """Each pair's probability, in the shape of ``log_weights``. It is differentiable once.

    The arguments are those of ``log_permanent``, of which it is the gradient.
    """
    logs = _logs(log_weights, log_unmatched_rows, log_unmatched_cols, (n_rows, n_cols))
    return _value_and_marginals(as_method(method), logs)[1]


def _logs(log_weights: Any, rows: Any, cols: Any, sizes: tuple[Any, Any]) -> list[Array]:
    matrix, *lines = given_logs(log_weights, rows, cols)
    dtype = jnp.result_type(matrix := jnp.asarray(matrix), float)
    refuse_complex(any(map(jnp.iscomplexobj, (matrix, *lines))))
    logs = [jnp.asarray(part, dtype) for part in (matrix, *lines)]
    logs[1:] = map(jnp.broadcast_to, logs[1:], line_shapes(logs))
    return cut_to_sizes(logs, sizes, jnp, jnp.asarray)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value(method: Method, logs: list[Array]) -> Array:
    return _solve(method, VALUE, logs)[0]


@_value.defjvp
def _first_derivative(method: Method, primals: Any, tangents: Any) -> tuple[Array, Array]:
    value, *gradients = _value_and_marginals(method, *primals)
    return value, _slope(gradients, _where_possible(gradients, *tangents))


def _where_possible(gradients: list[Array], tangents: list[Array]) -> list[Array]:
    """A derivative may be infinite at a forbidden pair, as that of log 0 is."""
    return [jnp.where(g == 0, 0, tangent) for g, tangent in zip(gradients, tangents, strict=True)]


def _slope(gradients: list[Array], moves: list[Array]) -> Array:
    pairs, *lines = ((g * move).sum(-1) for g, move in zip(gradients, moves, strict=True))
    return sum(lines, pairs.sum(-1))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value_and_marginals(method: Method, logs: list[Array]) -> list[Array]:
    return _solve(method, GRADIENT, logs)


@_value_and_marginals.defjvp
def _second_derivative(method: Method, primals: Any, tangents: Any) -> tuple[Any, Any]:
    outputs = _value_and_marginals(method, *primals)
    logs, gradients = _undifferentiable(*primals), outputs[1:]
    moves = _where_possible(gradients, *tangents)
    # JAX can transpose only arrays that all depend on the inputs, so the moves travel as one.
    flat, unravel = ravel_pytree(moves)

    def product(_: Any, direction: Array) -> Any:
        return ravel_pytree(_solve(method, HESSIAN_PRODUCT, [*logs, *unravel(direction)]))[0]

    # This declares the product linear and symmetric, so that reverse mode can transpose it. JAX
    # would use the first function only to differentiate arrays that it closes over.
    products = unravel(jax.lax.custom_linear_solve(lambda x: x, flat, product, symmetric=True))
    return outputs, [_slope(gradients, moves), *_where_possible(gradients, products)]


@jax.custom_jvp
def _undifferentiable(logs: list[Array]) -> list[Array]:
    """The logs as a product takes them, so that its derivative in them is an error and not zero."""
    return logs


@_undifferentiable.defjvp
def _third_derivative(*arguments: Any) -> NoReturn:
    raise NotImplementedError(NO_THIRD_DERIVATIVE)


def _solve(method: Method, order: int, logs: Sequence[Array]) -> list[Array]:
    if any(isinstance(part, jax.core.Tracer) for part in logs):
        traced: list[Array] = _call_back(method, order, logs)
        return traced
    # Without a callback, errors keep their type.
    device = logs[0].device if logs[0].committed and len(logs[0].devices()) == 1 else None
    return [jax.device_put(output, device) for output in _on_host(method, order, logs)]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _call_back(method: Method, order: int, logs: Sequence[Array]) -> Any:
    thread, dtype = _solver_thread(), logs[0].dtype

    def on_host(arrays: Sequence[Any]) -> list[Any]:
        return thread.submit(_on_host, method, order, arrays).result()

    # A buffer of bfloat16 cannot be viewed as a NumPy array.
    wide = jnp.promote_types(dtype, jnp.float32)
    types = [jax.ShapeDtypeStruct(shape, wide) for shape in output_shapes(order, logs)]  # type: ignore[no-untyped-call]
    outputs = jax.lax.platform_dependent(
        [part.astype(wide) for part in logs],
        cpu=functools.partial(_through_buffers, on_host, types),
        default=functools.partial(_through_copies, on_host, types),
    )
    # JAX types a callback's outputs as equal on all devices. A zero for each member passes on how
    # the inputs are sharded, and how they vary under shard_map.
    first, *rest = (jnp.zeros_like(part).sum(range(logs[0].ndim - 2, part.ndim)) for part in logs)
    zeros = sum(rest, first)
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


def _on_host(method: Method, order: int, logs: Sequence[Any]) -> list[Any]:
    outputs = solve(method, order, [np.asarray(part, np.float64) for part in logs])
    return [output.astype(logs[0].dtype, copy=False) for output in outputs]
