"""What each operation on lanes becomes in compiled code. ``lanes.py`` says what they mean."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import binding, ir
from numba import config, types
from numba.extending import lower_builtin, models, register_model, type_callable

from matperm._kernels import internals

Function = TypeVar("Function", bound=Callable[..., Any])

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
# Narrower machines split four lanes over two registers, which also hides their latency.
WIDTH = 8 if "+avx512f" in _FEATURES else 4

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_FLOATS = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(_I64, WIDTH)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name=f"Lanes{WIDTH}")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


class _Call:
    """One use of an instruction in a kernel: its arguments as LLVM values, and the builder."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.kinds, self.values = signature.args, values
        # Left alone, LLVM spills vectors across cache lines and pages, at up to half the speed.
        builder.function.attributes.alignstack = 8 * WIDTH
        builder.function.attributes.add("nounwind")  # llvmlite drops an alignment that is alone.

    def scalar(self, position: int, kind: Any) -> Any:
        return internals.cast(
            self.context, self.builder, self.values[position], (self.kinds[position], kind)
        )

    def spread(self, scalar: Any) -> Any:
        empty = ir.VectorType(scalar.type, WIDTH)(ir.Undefined)
        first = self.builder.insert_element(empty, scalar, _I32(0))
        return self.builder.shuffle_vector(first, empty, ir.VectorType(_I32, WIDTH)(None))

    def lanes(self, position: int) -> Any:
        if self.kinds[position] == _LANES:
            return self.values[position]
        return self.spread(self.scalar(position, types.float64))

    def address(self, array: int, start: int | None = None) -> Any:
        kind, value = self.kinds[array], self.values[array]
        data = internals.first_element(self.context, self.builder, value, kind)
        return data if start is None else self.builder.gep(data, [self.scalar(start, types.int64)])

    def mask(self, start: int, stop: int) -> Any:
        """The lanes before ``stop``; all of them if the caller gave no stop."""
        if stop >= len(self.values):
            return ir.VectorType(ir.IntType(1), WIDTH)([1] * WIDTH)
        count = self.builder.sub(self.scalar(stop, types.int64), self.scalar(start, types.int64))
        return self.builder.icmp_signed("<", _BITS(list(range(WIDTH))), self.spread(count))

    def intrinsic(self, name: str, returns: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(returns, [argument.type for argument in arguments])
        function = self.builder.module.declare_intrinsic(f"llvm.{name}", fnty=kind)
        return self.builder.call(function, arguments)

    def read(self, address: Any, mask: Any, element: Any, suffix: str) -> Any:
        vector = ir.VectorType(element, WIDTH)
        pointer = self.builder.bitcast(address, vector.as_pointer())
        name = f"masked.load.v{WIDTH}{suffix}.p0"
        return self.intrinsic(name, vector, pointer, _I32(1), mask, vector(None))

    def scattered(self, mask: Any) -> Any:
        """The addresses of ``array[indices[start:stop]]``, for arguments in that order."""
        indices = self.builder.sext(self.read(self.address(1, 2), mask, _I32, "i32"), _BITS)
        base = self.spread(self.builder.ptrtoint(self.address(0), _I64))
        addresses = self.builder.add(base, self.builder.shl(indices, _BITS([3] * WIDTH)))
        return self.builder.inttoptr(addresses, ir.VectorType(ir.DoubleType().as_pointer(), WIDTH))

    def fold(self, combine: Callable[[Any, Any], Any]) -> Any:
        """Combine all lanes pairwise, in a fixed order."""
        vector, half = self.lanes(0), WIDTH // 2
        while half:
            order = ir.VectorType(_I32, WIDTH)([lane ^ half for lane in range(WIDTH)])
            vector = combine(vector, self.builder.shuffle_vector(vector, vector, order))
            half //= 2
        return self.builder.extract_element(vector, _I32(0))

    def larger(self, first: Any, second: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(">", first, second), first, second)


def _instruction(
    returns: Any,
) -> Callable[[Callable[[_Call], Any]], Callable[[Function], Function]]:
    """Turn a function that emits LLVM code into a decorator for its equal in plain Python."""

    def decorator_for(emit: Callable[[_Call], Any]) -> Callable[[Function], Function]:
        def typer(a: Any, b: Any = None, c: Any = None, d: Any = None, e: Any = None) -> Any:
            arrays = [kind for kind in (a, b) if isinstance(kind, types.Array)]
            return returns if all(array.layout == "C" for array in arrays) else None

        def lower(context: Any, *call: Any) -> Any:
            return emit(_Call(context, *call))

        def register(function: Function) -> Function:
            type_callable(function)(lambda context: typer)
            lower_builtin(function, types.VarArg(types.Any))(lower)
            return function

        return register

    return decorator_for


def _define_operator(operation: Any, name: str) -> None:
    def lower(*arguments: Any) -> Any:
        call = _Call(*arguments)
        return getattr(call.builder, name)(call.lanes(0), call.lanes(1), flags=("contract",))

    type_callable(operation)(lambda context: lambda a, b: _LANES if _LANES in (a, b) else None)
    for operands in ((_LANES, _LANES), (_LANES, types.Number), (types.Number, _LANES)):
        lower_builtin(operation, *operands)(lower)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _code)
    _define_operator(getattr(operator, f"i{_name}"), _code)


@_instruction(_LANES)
def broadcast(call: _Call) -> Any:
    return call.lanes(0)


@_instruction(_LANES)
def load(call: _Call) -> Any:
    return call.read(call.address(0, 1), call.mask(1, 2), ir.DoubleType(), "f64")


@_instruction(types.none)
def store(call: _Call) -> Any:
    pointer = call.builder.bitcast(call.address(1, 2), _FLOATS.as_pointer())
    name = f"masked.store.v{WIDTH}f64.p0"
    call.intrinsic(name, ir.VoidType(), call.lanes(0), pointer, _I32(1), call.mask(2, 3))


@_instruction(_LANES)
def gather(call: _Call) -> Any:
    mask = call.mask(2, 3)
    name = f"masked.gather.v{WIDTH}f64.v{WIDTH}p0"
    return call.intrinsic(name, _FLOATS, call.scattered(mask), _I32(8), mask, _FLOATS(None))


@_instruction(types.none)
def scatter(call: _Call) -> Any:
    mask = call.mask(2, 3)
    name = f"masked.scatter.v{WIDTH}f64.v{WIDTH}p0"
    call.intrinsic(name, ir.VoidType(), call.lanes(4), call.scattered(mask), _I32(8), mask)


@_instruction(types.none)
def prefetch(call: _Call) -> Any:
    address = call.builder.bitcast(call.address(0, 1), ir.IntType(8).as_pointer())
    # The arguments say: to be read, from the second cache, as data.
    call.intrinsic("prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))


@_instruction(_LANES)
def pad(call: _Call) -> Any:
    return call.builder.select(call.mask(2, 3), call.lanes(0), call.lanes(1))


@_instruction(_LANES)
def where_less(call: _Call) -> Any:
    less = call.builder.fcmp_ordered("<", call.lanes(0), call.lanes(1))
    return call.builder.select(less, call.lanes(2), call.lanes(3))


@_instruction(_LANES)
def maximum(call: _Call) -> Any:
    return call.larger(call.lanes(0), call.lanes(1))


@_instruction(_LANES)
def magnitude(call: _Call) -> Any:
    return call.intrinsic(f"fabs.v{WIDTH}f64", _FLOATS, call.lanes(0))


@_instruction(_LANES)
def square_root(call: _Call) -> Any:
    return call.intrinsic(f"sqrt.v{WIDTH}f64", _FLOATS, call.lanes(0))


@_instruction(_LANES)
def fma(call: _Call) -> Any:
    return call.intrinsic(f"fma.v{WIDTH}f64", _FLOATS, *map(call.lanes, range(3)))


@_instruction(types.float64)
def total(call: _Call) -> Any:
    return call.fold(call.builder.fadd)


@_instruction(types.float64)
def largest(call: _Call) -> Any:
    return call.fold(call.larger)


@_instruction(_LANES)
def shift_bits(call: _Call) -> Any:
    bits = call.builder.bitcast(call.lanes(0), _BITS)
    places = call.scalar(1, types.int64)
    left = call.builder.shl(bits, call.spread(places))
    right = call.builder.lshr(bits, call.spread(call.builder.neg(places)))
    moved = call.builder.select(call.builder.icmp_signed("<", places, _I64(0)), right, left)
    return call.builder.bitcast(moved, _FLOATS)


@_instruction(_LANES)
def add_bits(call: _Call) -> Any:
    bits = call.builder.bitcast(call.lanes(0), _BITS)
    added = call.builder.add(bits, call.spread(call.scalar(1, types.int64)))
    return call.builder.bitcast(added, _FLOATS)


@_instruction(types.int64)
def trailing_zeros(call: _Call) -> Any:
    return call.builder.cttz(call.scalar(0, types.int64), ir.IntType(1)(0))
