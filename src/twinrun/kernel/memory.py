"""Loads and stores of vectors. An array of n vectors has the shape (n, LANES)."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from twinrun.kernel.vectors import FLOATS, IN_LLVM, LANES, Vectors, intrinsic, unpack


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, IN_LLVM[kind.dtype].as_pointer()), [index], inbounds=True)


def _grid(context: Any, builder: Any, kind: Any, array: Any, start: Any, rows: Any, columns: Any) -> list[Any]:
    first = _address(context, builder, kind, array, start)
    starts = [builder.gep(first, [row], inbounds=True) for row in cgutils.unpack_tuple(builder, rows)]
    offsets = cgutils.unpack_tuple(builder, columns)
    return [builder.gep(at, [column], inbounds=True) for at in starts for column in offsets]


def _grid_types(rows: Any, columns: Any) -> tuple[Any, ...]:
    return types.intp, types.UniTuple(types.intp, len(rows)), types.UniTuple(types.intp, len(columns))


@intrinsic
def load_block(_: Any, array: Any, start: Any, rows: Any, columns: Any) -> Any:
    """array[start + row + column] for two tuples of offsets."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [builder.load(at, align=4) for at in _grid(context, builder, array, *args)])

    return Vectors(len(rows) * len(columns), array.dtype)(array, *_grid_types(rows, columns)), generate


@intrinsic
def store_block(_: Any, array: Any, start: Any, rows: Any, columns: Any, block: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        addresses = _grid(context, builder, array, *args[:4])
        for value, at in zip(cgutils.unpack_tuple(builder, args[4]), addresses, strict=True):
            builder.store(value, at, align=4)

    return types.none(array, *_grid_types(rows, columns), block), generate


@intrinsic
def take(_: Any, array: Any, rows: Any, column: Any) -> Any:
    """array[rows, column] of a plain matrix of floats, with a row number in each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        matrix, taken = context.make_array(array)(context, builder, args[0]), FLOATS(None)
        for lane in map(ir.IntType(32), range(LANES)):
            row = builder.zext(builder.extract_element(builder.extract_value(args[1], 0), lane), args[2].type)
            number = builder.load(cgutils.get_item_pointer(context, builder, array, matrix, [row, args[2]]))
            taken = builder.insert_element(taken, number, lane)
        return cgutils.pack_array(builder, [taken])

    return Vectors(1, types.float32)(array, rows, types.intp), generate


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [builder.load(_address(context, builder, array, *args), align=4)])

    return Vectors(1, array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        (vector,) = unpack(context, builder, value, args[2], Vectors(1, array.dtype))
        builder.store(vector, _address(context, builder, array, *args[:2]), align=4)

    return types.none(array, types.intp, value), generate
