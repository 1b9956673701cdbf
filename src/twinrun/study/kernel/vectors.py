"""A vector type for Numba, which keeps running sums in registers where its own loops would not.

A `Vectors` is one vector, with a lane for each seed, or a tile of ROWS of them. Arithmetic works between
any two, and with plain numbers. LLVM turns it into the machine's own instructions, on x86 and on Arm alike.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
from llvmlite import binding, ir
from numba import extending
from numba.core import cgutils, config, types
from numba.extending import models, overload, register_model

# An intrinsic is defined with one more argument than it is called with, which a type checker cannot know.
intrinsic: Any = extending.intrinsic


def _has_avx512() -> bool:
    chosen = getattr(config, "CPU_FEATURES", None)
    return "+avx512f" in (binding.get_host_cpu_features().flatten() if chosen is None else chosen)


LANES = 16 if _has_avx512() else 8
ROWS = 5  # two tiles and their operands fit the sixteen registers of AVX2

Vector: TypeAlias = Any  # these exist only within compiled functions
Tile: TypeAlias = Any
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_FUSE = ("contract",)  # lets a * b + c be one instruction, and reorders nothing

compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
inlined = numba.njit(forceinline=True, error_model="numpy")


class Vectors(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Vectors({count})")


@register_model(Vectors)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vectors) -> None:
        super().__init__(manager, kind, ir.ArrayType(_VECTOR, kind.count))  # type: ignore[no-untyped-call]


def _unpack(context: Any, builder: Any, kind: Any, value: Any, count: int) -> list[Any]:
    """Return `count` LLVM vectors, repeating a number or a single vector as needed."""
    if isinstance(kind, Vectors):
        return list(cgutils.unpack_tuple(builder, value, kind.count)) * (count // kind.count)
    first = builder.insert_element(_VECTOR(None), context.cast(builder, value, kind, types.float32), ir.IntType(32)(0))
    return [builder.shuffle_vector(first, first, _INTEGERS(None))] * count


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> tuple[Any, Callable[..., Any]]:
    count = max(kind.count for kind in kinds if isinstance(kind, Vectors))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [_unpack(context, builder, kind, value, count) for kind, value in zip(kinds, values, strict=True)]
        return cgutils.pack_array(builder, [emit(builder, *row) for row in zip(*operands, strict=True)])

    return Vectors(count)(*kinds), generate


def _define_operator(instruction: str, *functions: Callable[..., Any]) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lanewise(lambda builder, x, y: getattr(builder, instruction)(x, y, flags=_FUSE), a, b)

    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba wants the signature of the lambda below
        return (lambda a, b: apply(a, b)) if isinstance(a, Vectors) or isinstance(b, Vectors) else None

    for function in functions:
        overload(function, jit_options={"forceinline": True})(choose)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


def _llvm_function(name: str) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        signature = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32"), [x])

    return intrinsic(lambda _, x: _lanewise(emit, x))


sqrt, log, nearest = _llvm_function("sqrt"), _llvm_function("log"), _llvm_function("rint")


@intrinsic
def if_positive(_: Any, test: Any, yes: Any, no: Any) -> Any:
    return _lanewise(lambda b, t, y, n: b.select(b.fcmp_ordered(">", t, _VECTOR(None)), y, n), test, yes, no)


@intrinsic
def power_of_two(_: Any, exponent: Any) -> Any:
    """2**n for whole n from -126 to 127: it is n + 127 in a float's exponent bits."""

    def emit(builder: Any, n: Any) -> Any:
        biased = builder.add(builder.fptosi(n, _INTEGERS), _INTEGERS([127] * LANES))
        return builder.bitcast(builder.shl(biased, _INTEGERS([23] * LANES)), _VECTOR)

    return _lanewise(emit, exponent)


@intrinsic
def tile(_: Any, value: Any) -> Any:
    return Vectors(ROWS)(value), lambda c, builder, _, args: cgutils.pack_array(
        builder, _unpack(c, builder, value, args[0], ROWS)
    )


@intrinsic
def dot(_: Any, a: Any, b: Any, start: Any) -> Any:
    """start + the sum of a * b over a tile's rows."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (total,) = _unpack(context, builder, start, args[2], 1)
        for x, y in zip(
            _unpack(context, builder, a, args[0], ROWS), _unpack(context, builder, b, args[1], ROWS), strict=True
        ):
            total = builder.fadd(builder.fmul(x, y, flags=_FUSE), total, flags=_FUSE)
        return cgutils.pack_array(builder, [total])

    return Vectors(1)(a, b, start), generate


def _addresses(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> list[Any]:
    count = ROWS if kind.ndim == 3 else 1
    base = builder.bitcast(context.make_array(kind)(context, builder, array).data, _VECTOR.as_pointer())
    first = builder.gep(base, [builder.mul(index, index.type(count))], inbounds=True)
    return [builder.gep(first, [index.type(row)], inbounds=True) for row in range(count)]


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """array[index], from an array of shape (n, LANES) or (n, ROWS, LANES)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(
            builder, [builder.load(at, align=4) for at in _addresses(context, builder, array, *args)]
        )

    return Vectors(ROWS if array.ndim == 3 else 1)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        addresses = _addresses(context, builder, array, args[0], args[1])
        for vector, at in zip(_unpack(context, builder, value, args[2], len(addresses)), addresses, strict=True):
            builder.store(vector, at, align=4)

    return types.none(array, types.intp, value), generate


@inlined
def exp(x: Tile) -> Tile:
    """e**x = 2**n * e**r, with r small enough for a short series. LLVM's own would go lane by lane."""
    x = if_positive(x - 80, 80, if_positive(-80 - x, -80, x))
    n = nearest(x * 1.4426950408889634)
    r = x - n * 0.693359375 + n * 0.00021219444005469057  # ln 2 in two parts, the first exact in a float
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))))))
    return series * power_of_two(n)
