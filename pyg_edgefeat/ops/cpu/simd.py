"""A vector of float32 lanes, as a numba type.

Channel loops are short, often 8 to 64 wide, where LLVM's auto-vectoriser
spends more on set-up and remainders than on arithmetic. Kernels therefore
step through channels explicitly::

    for c in range(0, channels, LANES):
        store(2 * load(x, row, c) + 1, out, row, c)

Loads and stores stop at the end of the array's last dimension.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import (
    lower_builtin,
    models,
    register_model,
    type_callable,
)

_, CPU_NAME, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
_CHEAP_MASKS = '+avx512f' in _FEATURES  # They have registers of their own.
LANES = 32 if _CHEAP_MASKS else 16  # Two registers.

_I32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(_I32, LANES)
_BITS = ir.VectorType(ir.IntType(1), LANES)


intrinsic: Any = extending.intrinsic  # Its annotation counts `context`.
Vector: TypeAlias = Any  # In annotations: numba infers the real type.


class Lanes(types.Type):
    def __init__(self, name: str, llvm_type: ir.VectorType) -> None:
        super().__init__(name)
        self.llvm_type = llvm_type


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.llvm_type)


vector, mask = Lanes('vector', _FLOATS), Lanes('mask', _BITS)


def _repeat(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, LANES)(ir.Undefined)
    first = builder.insert_element(empty, value, _I32(0))
    return builder.shuffle_vector(first, empty, _INTS(None))


def _operands(context: Any, builder: Any, signature: Any, args: Any) -> list:
    """Repeat each number across the lanes, and keep vectors as they are."""
    return [
        arg
        if isinstance(kind, Lanes)
        else _repeat(builder, context.cast(builder, arg, kind, types.float32))
        for arg, kind in zip(args, signature.args, strict=True)
    ]


def _llvm(builder: Any, name: str, returns: Any, *args: Any, **kw: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, args, **kw)


# Arithmetic ##################################################################


def _define(operators: list, result: Lanes, emit: Callable) -> None:
    def infer(context: Any) -> Callable:
        return lambda a, b: result if vector in (a, b) else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, args))

    for op in operators:
        type_callable(op)(infer)
        lower_builtin(op, Lanes, types.Any)(lower)
        lower_builtin(op, types.Number, Lanes)(lower)


for _name in ['add', 'sub', 'mul', 'truediv']:
    _define(
        [getattr(operator, _name), getattr(operator, f'i{_name}')],
        vector,
        # `contract` lets a * b + c fuse, and allows nothing else.
        lambda builder, a, b, name=f'f{_name[-3:]}': getattr(builder, name)(
            a, b, flags=['contract']
        ),
    )

for _op, _sign in [
    (operator.lt, '<'),
    (operator.gt, '>'),
    (operator.eq, '=='),
]:
    _define(
        [_op],
        mask,
        lambda builder, a, b, sign=_sign: builder.fcmp_ordered(sign, a, b),
    )


def _lanewise(result: Any, emit: Callable, *kinds: Any) -> tuple:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, args))

    return result(*kinds), lower


@intrinsic
def full(context: Any, value: Any) -> tuple:
    """The vector with `value` in every lane."""
    return _lanewise(vector, lambda builder, lanes: lanes, value)


@intrinsic
def where(context: Any, condition: Any, a: Any, b: Any) -> tuple:
    """`a` in the lanes where a comparison holds, and `b` elsewhere."""
    return _lanewise(vector, ir.IRBuilder.select, condition, a, b)


@intrinsic
def sqrt(context: Any, x: Any) -> tuple:
    def emit(builder: Any, x: Any) -> Any:
        return _llvm(builder, f'llvm.sqrt.v{LANES}f32', _FLOATS, x)

    return _lanewise(vector, emit, x)


@intrinsic
def as_exponent(context: Any, x: Any) -> tuple:
    """Shift the lowest bits of each lane into its exponent field."""

    def emit(builder: Any, x: Any) -> Any:
        bits = builder.shl(builder.bitcast(x, _INTS), _INTS([23] * LANES))
        return builder.bitcast(bits, _FLOATS)

    return _lanewise(vector, emit, x)


@intrinsic
def total(context: Any, x: Any) -> tuple:
    """The sum over the lanes."""

    def emit(builder: Any, x: Any) -> Any:
        name, zero = f'llvm.vector.reduce.fadd.v{LANES}f32', _FLOATS.element(0)
        return _llvm(builder, name, zero.type, zero, x, fastmath=['reassoc'])

    return _lanewise(types.float32, emit, x)


# Memory ######################################################################


def _locate(context: Any, builder: Any, kinds: Any, args: Any) -> tuple:
    """The address of `array[index]`, and how many lanes are left from it."""
    array = context.make_array(kinds[0])(context, builder, args[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(
            cgutils.unpack_tuple(builder, args[1]), kinds[1], strict=True
        )
    ]
    address = cgutils.get_item_pointer(
        context, builder, kinds[0], array, index
    )
    width = cgutils.unpack_tuple(builder, array.shape)[-1]
    left = builder.trunc(builder.sub(width, index[-1]), _I32)
    whole = builder.icmp_signed('>=', left, _I32(LANES))
    return builder.bitcast(address, _FLOATS.as_pointer()), whole, left


def _inside(builder: Any, left: Any) -> Any:
    lanes = _INTS(list(range(LANES)))
    return builder.icmp_signed('<', lanes, _repeat(builder, left))


def _store_pieces(module: Any) -> Any:
    """A function that stores the first `left` lanes, a power of two at a time.

    With AVX2, one masked store takes longer than all of these. Inlined at
    every store, they would double the time to compile.
    """
    kind = ir.FunctionType(
        ir.VoidType(), [_FLOATS, _FLOATS.as_pointer(), _I32]
    )
    function = cgutils.get_or_insert_function(
        module, kind, 'pyg_edgefeat_store_pieces'
    )
    if function.blocks:
        return function
    function.linkage = 'linkonce_odr'
    function.attributes.add('noinline')
    builder = ir.IRBuilder(function.append_basic_block())
    value, address, left = function.args
    size, address = (
        LANES,
        builder.bitcast(address, _FLOATS.element.as_pointer()),
    )
    left = builder.select(
        builder.icmp_signed('>', left, _I32(0)), left, _I32(0)
    )
    while size := size // 2:
        kind = ir.VectorType(_I32, size)
        low, high = (
            builder.shuffle_vector(value, value, kind([*range(n, n + size)]))
            for n in (0, size)
        )
        step = builder.and_(left, _I32(size))
        fits = builder.icmp_signed('!=', step, _I32(0))
        with builder.if_then(fits):
            target = builder.bitcast(address, low.type.as_pointer())
            builder.store(low, target, align=4)
        value = builder.select(fits, high, low)
        address = builder.gep(address, [step])
    builder.ret_void()
    return function


def _is_element(array: Any, index: tuple) -> bool:
    return array.dtype == types.float32 and array.ndim == len(index)


@intrinsic
def load(context: Any, array: Any, *index: Any) -> tuple | None:
    """The lanes from `array[index]` on. Those past the row's end are zero."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, whole, left = _locate(context, builder, signature.args, args)
        name = f'llvm.masked.load.v{LANES}f32.p0'
        masked = (address, _I32(4), _inside(builder, left), _FLOATS(None))
        if _CHEAP_MASKS:
            return _llvm(builder, name, _FLOATS, *masked)
        result = cgutils.alloca_once(builder, _FLOATS)
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(builder.load(address, align=4), result)
            with otherwise:
                builder.store(_llvm(builder, name, _FLOATS, *masked), result)
        return builder.load(result)

    if not _is_element(array, index):
        return None
    return vector(array, types.StarArgTuple.from_types(index)), lower


@intrinsic
def store(context: Any, value: Any, array: Any, *index: Any) -> tuple | None:
    """Write the lanes from `array[index]` on, up to the row's end."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kinds = signature.args[1:]
        address, whole, left = _locate(context, builder, kinds, args[1:])
        name = f'llvm.masked.store.v{LANES}f32.p0'
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(args[0], address, align=4)
            with otherwise:
                if _CHEAP_MASKS:
                    where = address, _I32(4), _inside(builder, left)
                    _llvm(builder, name, ir.VoidType(), args[0], *where)
                else:
                    builder.call(
                        _store_pieces(builder.module), [args[0], address, left]
                    )

    if not _is_element(array, index):
        return None
    return types.void(
        vector, array, types.StarArgTuple.from_types(index)
    ), lower


@intrinsic
def prefetch(context: Any, array: Any, *index: Any) -> tuple:
    """Start to fetch the cache line of `array[index]`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _locate(context, builder, signature.args, args)[0]
        read, keep, data = _I32(0), _I32(3), _I32(1)
        hint = (address, read, keep, data)
        _llvm(builder, 'llvm.prefetch.p0', ir.VoidType(), *hint)

    return types.void(array, types.StarArgTuple.from_types(index)), lower
