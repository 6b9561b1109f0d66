"""Checks that need two JAX devices, and so a process of their own."""

import functools

import jax
import jax.experimental
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import matperm.jax
from tests.brute_force import enumerate_logs

# JAX copies a stack this large on its pool of threads, which a callback must not wait for.
MEMBERS = np.random.default_rng(0).standard_normal((4, 5, 5))
STACK = np.tile(MEMBERS, (5000, 1, 1))
TRUTHS = [enumerate_logs(matrix, -np.ones(5), np.zeros(5)) for matrix in MEMBERS]
VALUES, MARGINALS, MISSES, _ = (np.concatenate([part] * 5000) for part in zip(*TRUTHS, strict=True))

enable_x64 = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64
close = functools.partial(np.testing.assert_allclose, rtol=1e-4)


def values(stack, miss=-1.0):
    return matperm.jax.log_permanent(stack, log_unmatched_rows=miss, log_unmatched_cols=0.0)


def check_sharded(axis_type):
    mesh = jax.make_mesh((2,), ("i",), axis_types=(axis_type,))
    stack = jax.device_put(STACK, NamedSharding(mesh, P("i")))
    mapped = jax.shard_map(values, mesh=mesh, in_specs=(P("i"), P()), out_specs=P("i"))
    with jax.set_mesh(mesh):
        for function in (values, mapped):
            gradient = jax.grad(lambda *logs, function=function: function(*logs).sum(), (0, 1))
            marginals, misses = jax.jit(gradient)(stack, -1.0)
            close(marginals, MARGINALS)
            close(misses, MISSES.sum(), rtol=1e-3)


def check_double_precision(size):
    with enable_x64(True):
        found = jax.jit(jax.vmap(jax.value_and_grad(values)))(STACK[:size])
        close(found[0], VALUES[:size], rtol=1e-12)
        close(found[1], MARGINALS[:size], rtol=1e-10)


def check_all():
    close(jax.jit(values)(STACK), VALUES)
    close(jax.pmap(values)(STACK.reshape(2, -1, 5, 5)).ravel(), VALUES)
    check_sharded(AxisType.Auto)
    check_sharded(AxisType.Explicit)
    check_double_precision(len(STACK))
