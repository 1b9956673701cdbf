"""A vector type for Numba, which keeps running sums in registers where its own loops would not.

A `Vectors` is one vector, with a lane for each seed, or a block of them. Arithmetic works between two of a kind, and
with plain numbers. LLVM turns it into the machine's own instructions, on x86 and on Arm alike.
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

Vector: TypeAlias = Any  # these exist only within compiled functions
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_IN_LLVM = {types.float32: _FLOATS, types.uint32: _WORDS}
_FUSE = ("contract",)  # lets a * b + c be one instruction, and reorders nothing

# The kernel allocates nothing, so it can do without Numba's runtime, which counts references at every call.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
inlined = numba.njit(forceinline=True, **_OPTIONS)


def compiled(function: Any) -> Any:
    try:
        return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError:  # Numba can write neither beside the source nor at home, so each command compiles anew
        return numba.njit(nogil=True, **_OPTIONS)(function)


class Vectors(types.Type):
    def __init__(self, count: int, element: Any) -> None:
        self.count, self.element = count, element
        super().__init__(f"Vectors({count}, {element})")


@register_model(Vectors)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vectors) -> None:
        super().__init__(manager, kind, ir.ArrayType(_IN_LLVM[kind.element], kind.count))  # type: ignore[no-untyped-call]


def _unpack(context: Any, builder: Any, kind: Any, value: Any, wanted: Vectors) -> list[Any]:
    """Return LLVM vectors. A number is repeated until it is as `wanted`."""
    if isinstance(kind, Vectors):
        return list(cgutils.unpack_tuple(builder, value, kind.count))
    number = context.cast(builder, value, kind, wanted.element)
    first = builder.insert_element(_IN_LLVM[wanted.element](None), number, ir.IntType(32)(0))
    return [builder.shuffle_vector(first, first, _WORDS(None))] * wanted.count


def _lanewise(emit: Callable[..., Any], *kinds: Any, result: Vectors | None = None) -> tuple[Any, Callable[..., Any]]:
    result = result or next(kind for kind in kinds if isinstance(kind, Vectors))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [_unpack(context, builder, kind, value, result) for kind, value in zip(kinds, values, strict=True)]
        return cgutils.pack_array(builder, [emit(builder, *row) for row in zip(*operands, strict=True)])

    return result(*kinds), generate


def _define_operator(name: str, for_floats: str = "", for_words: str = "") -> None:
    def emit(builder: Any, x: Any, y: Any) -> Any:
        return (
            getattr(builder, for_floats)(x, y, flags=_FUSE) if x.type == _FLOATS else getattr(builder, for_words)(x, y)
        )

    apply = intrinsic(lambda _, a, b: _lanewise(emit, a, b))

    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba wants the signature of the lambda below
        return (lambda a, b: apply(a, b)) if isinstance(a, Vectors) or isinstance(b, Vectors) else None

    for function in (f"__{name}__", f"__i{name}__"):
        overload(getattr(operator, function), jit_options={"forceinline": True})(choose)


_define_operator("add", "fadd", "add")
_define_operator("sub", "fsub", "sub")
_define_operator("mul", "fmul", "mul")
_define_operator("truediv", "fdiv")
_define_operator("and", for_words="and_")
_define_operator("xor", for_words="xor")
_define_operator("lshift", for_words="shl")
_define_operator("rshift", for_words="lshr")


def _llvm_function(name: str) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        signature = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32"), [x])

    return intrinsic(lambda _, x: _lanewise(emit, x))


sqrt, log, nearest = _llvm_function("sqrt"), _llvm_function("log"), _llvm_function("rint")


@intrinsic
def if_positive(_: Any, test: Any, yes: Any, no: Any) -> Any:
    return _lanewise(lambda b, t, y, n: b.select(b.fcmp_ordered(">", t, _FLOATS(None)), y, n), test, yes, no)


@intrinsic
def is_below(_: Any, a: Any, b: Any) -> Any:
    """Of words: 1 where a < b, and 0 elsewhere."""
    return _lanewise(lambda builder, x, y: builder.zext(builder.icmp_unsigned("<", x, y), _WORDS), a, b)


@intrinsic
def as_floats(_: Any, words: Any) -> Any:
    return _lanewise(lambda builder, x: builder.uitofp(x, _FLOATS), words, result=Vectors(1, types.float32))


@intrinsic
def power_of_two(_: Any, exponent: Any) -> Any:
    """2**n for whole n from -126 to 127: it is n + 127 in a float's exponent bits."""

    def emit(builder: Any, n: Any) -> Any:
        biased = builder.add(builder.fptosi(n, _WORDS), _WORDS([127] * LANES))
        return builder.bitcast(builder.shl(biased, _WORDS([23] * LANES)), _FLOATS)

    return _lanewise(emit, exponent)


@intrinsic
def vector(_: Any, number: Any) -> Any:
    return _lanewise(lambda builder, x: x, number, result=Vectors(1, types.float32))


@intrinsic
def outer(_: Any, a: Any, b: Any) -> Any:
    """Each vector of a times each of b, row by row."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows, columns = (cgutils.unpack_tuple(builder, block) for block in args)
        return cgutils.pack_array(builder, [builder.fmul(x, y, flags=_FUSE) for x in rows for y in columns])

    return Vectors(a.count * b.count, a.element)(a, b), generate


@intrinsic
def dot(_: Any, a: Any, b: Any, start: Any) -> Any:
    """start + the sum of each vector of a times the same one of b."""
    result = Vectors(1, a.element)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (total,) = _unpack(context, builder, start, args[2], result)
        for x, y in zip(*(cgutils.unpack_tuple(builder, block) for block in args[:2]), strict=True):
            total = builder.fadd(builder.fmul(x, y, flags=_FUSE), total, flags=_FUSE)
        return cgutils.pack_array(builder, [total])

    return result(a, b, start), generate


def _addresses(context: Any, builder: Any, kind: Any, array: Any, start: Any, offsets: Any) -> list[Any]:
    data = context.make_array(kind)(context, builder, array).data
    first = builder.gep(builder.bitcast(data, _IN_LLVM[kind.dtype].as_pointer()), [start], inbounds=True)
    return [builder.gep(first, [offset], inbounds=True) for offset in cgutils.unpack_tuple(builder, offsets)]


@intrinsic
def load_block(_: Any, array: Any, start: Any, offsets: Any) -> Any:
    """array[start + offset] for each of a tuple of offsets, from an array of shape (n, LANES)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _addresses(context, builder, array, *args)
        return cgutils.pack_array(builder, [builder.load(at, align=4) for at in addresses])

    return Vectors(len(offsets), array.dtype)(array, types.intp, types.UniTuple(types.intp, len(offsets))), generate


@intrinsic
def store_block(_: Any, array: Any, start: Any, rows: Any, columns: Any, block: Any) -> Any:
    """array[start + row + column] = the block's next vector, for two tuples of offsets."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        starts = [builder.add(args[1], row) for row in cgutils.unpack_tuple(builder, args[2])]
        addresses = [at for first in starts for at in _addresses(context, builder, array, args[0], first, args[3])]
        values = _unpack(context, builder, block, args[4], Vectors(len(addresses), array.dtype))
        for value, at in zip(values, addresses, strict=True):
            builder.store(value, at, align=4)

    return types.none(
        array, types.intp, *(types.UniTuple(types.intp, len(own)) for own in (rows, columns)), block
    ), generate


@inlined
def load(array: Any, index: int) -> Vector:
    return load_block(array, index, (0,))


@inlined
def store(array: Any, index: int, value: Vector) -> None:
    store_block(array, index, (0,), (0,), value)


@inlined
def exp(x: Vector) -> Vector:
    """e**x = 2**n * e**r, with r small enough for a short series. LLVM's own would go lane by lane."""
    x = if_positive(x - 80, 80, if_positive(-80 - x, -80, x))
    n = nearest(x * 1.4426950408889634)
    r = x - n * 0.693359375 + n * 0.00021219444005469057  # ln 2 in two parts, the first exact in a float
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))))))
    return series * power_of_two(n)
