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
from numba.extending import models, register_model

# An intrinsic is defined with one more argument than it is called with, which a type checker cannot know.
intrinsic: Any = extending.intrinsic


def _has_avx512() -> bool:
    chosen = getattr(config, "CPU_FEATURES", None)
    return "+avx512f" in (binding.get_host_cpu_features().flatten() if chosen is None else chosen)


LANES = 16 if _has_avx512() else 8

Vector: TypeAlias = Any  # these exist only within compiled functions
FLOATS = ir.VectorType(ir.FloatType(), LANES)
WORDS = ir.VectorType(ir.IntType(32), LANES)
IN_LLVM = {types.float32: FLOATS, types.uint32: WORDS}
_FUSE = ("contract",)  # lets a * b + c be one instruction, and reorders nothing

# The kernel allocates nothing, so it can do without Numba's runtime, which counts references at every call.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# These two are for functions that only compiled code calls, and so need no wrapper for Python. Numba compiles such a
# function again for each plain constant that it is given, so the kernel's constant arguments are NumPy scalars.
_NO_WRAPPER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
internal = numba.njit(**_NO_WRAPPER)
inlined = numba.njit(forceinline=True, **_NO_WRAPPER)


def compiled(function: Any) -> Any:
    """For functions that Python calls."""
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
        super().__init__(manager, kind, ir.ArrayType(IN_LLVM[kind.element], kind.count))  # type: ignore[no-untyped-call]


def unpack(context: Any, builder: Any, kind: Any, value: Any, wanted: Vectors) -> list[Any]:
    """Return LLVM vectors. A number is repeated until it is as `wanted`."""
    if isinstance(kind, Vectors):
        return list(cgutils.unpack_tuple(builder, value, kind.count))
    number = context.cast(builder, value, kind, wanted.element)
    first = builder.insert_element(IN_LLVM[wanted.element](None), number, ir.IntType(32)(0))
    return [builder.shuffle_vector(first, first, WORDS(None))] * wanted.count


def _lanewise(emit: Callable[..., Any], *kinds: Any, result: Vectors | None = None) -> tuple[Any, Callable[..., Any]]:
    result = result or next(kind for kind in kinds if isinstance(kind, Vectors))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [unpack(context, builder, kind, value, result) for kind, value in zip(kinds, values, strict=True)]
        return cgutils.pack_array(builder, [emit(builder, *row) for row in zip(*operands, strict=True)])

    return result(*kinds), generate


def _define_operator(name: str, for_floats: str = "", for_words: str = "") -> None:
    def emit(builder: Any, x: Any, y: Any) -> Any:
        return (
            getattr(builder, for_floats)(x, y, flags=_FUSE) if x.type == FLOATS else getattr(builder, for_words)(x, y)
        )

    def result_type(a: Any, b: Any) -> Vectors | None:
        return next((kind for kind in (a, b) if isinstance(kind, Vectors)), None)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _lanewise(emit, *signature.args)[1](context, builder, signature, values)

    # An `overload` would do too, but is compiled for each pair of types, which took 1.5 s in all.
    for function in (getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")):
        extending.type_callable(function)(lambda _: result_type)
        for kinds in ((Vectors, Vectors), (Vectors, types.Number), (types.Number, Vectors)):
            extending.lower_builtin(function, *kinds)(generate)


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
        signature = ir.FunctionType(FLOATS, [FLOATS])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32"), [x])

    return intrinsic(lambda _, x: _lanewise(emit, x))


sqrt, log, nearest = _llvm_function("sqrt"), _llvm_function("log"), _llvm_function("rint")


@intrinsic
def keep_loops_rolled(_: Any) -> Any:
    """Call this in a function to keep LLVM from unrolling its loops, which takes seconds to compile."""
    return types.none(), lambda context, builder, *_: builder.function.attributes.add("optsize")


@intrinsic
def if_positive(_: Any, test: Any, yes: Any, no: Any) -> Any:
    return _lanewise(lambda b, t, y, n: b.select(b.fcmp_ordered(">", t, FLOATS(None)), y, n), test, yes, no)


@intrinsic
def is_below(_: Any, a: Any, b: Any) -> Any:
    """Of words: 1 where a < b, and 0 elsewhere."""
    return _lanewise(lambda builder, x, y: builder.zext(builder.icmp_unsigned("<", x, y), WORDS), a, b)


@intrinsic
def as_floats(_: Any, words: Any) -> Any:
    return _lanewise(lambda builder, x: builder.uitofp(x, FLOATS), words, result=Vectors(1, types.float32))


@intrinsic
def remainder(_: Any, words: Any, divisor: Any) -> Any:
    """No CPU divides vectors of integers. Doubles hold words exactly, and their quotient has the right whole part."""
    doubles = ir.VectorType(ir.DoubleType(), LANES)

    def emit(builder: Any, x: Any, y: Any) -> Any:
        quotient = builder.fdiv(builder.uitofp(x, doubles), builder.uitofp(y, doubles))
        return builder.sub(x, builder.mul(builder.fptoui(quotient, WORDS), y))

    return _lanewise(emit, words, divisor)


@intrinsic
def power_of_two(_: Any, exponent: Any) -> Any:
    """2**n for whole n from -126 to 127: it is n + 127 in a float's exponent bits."""

    def emit(builder: Any, n: Any) -> Any:
        biased = builder.add(builder.fptosi(n, WORDS), WORDS([127] * LANES))
        return builder.bitcast(builder.shl(biased, WORDS([23] * LANES)), FLOATS)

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
        (total,) = unpack(context, builder, start, args[2], result)
        for x, y in zip(*(cgutils.unpack_tuple(builder, block) for block in args[:2]), strict=True):
            total = builder.fadd(builder.fmul(x, y, flags=_FUSE), total, flags=_FUSE)
        return cgutils.pack_array(builder, [total])

    return result(a, b, start), generate


@inlined
def exp(x: Vector) -> Vector:
    """e**x = 2**n * e**r, with r small enough for a short series. LLVM's own would go lane by lane."""
    x = if_positive(x - 80, 80, if_positive(-80 - x, -80, x))
    n = nearest(x * 1.4426950408889634)
    r = x - n * 0.693359375 + n * 0.00021219444005469057  # ln 2 in two parts, the first exact in a float
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))))))
    return series * power_of_two(n)
