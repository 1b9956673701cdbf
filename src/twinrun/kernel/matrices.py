"""The matrix product, for matrices whose entries are vectors: each lane multiplies its own seed's."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinrun.kernel.memory import load_block, store_block
from twinrun.kernel.vectors import LANES, inlined, internal, keep_loops_rolled, outer

Floats = NDArray[np.float32]
# A block of sums and its operands fit the registers: 32 with AVX-512, and 16 with AVX2.
ROWS, COLUMNS = 5, 4 if LANES == 16 else 2


class Matrix(NamedTuple):
    """Its entry (row, column) is array[start + row * down + column * across]."""

    array: Floats  # (n, LANES)
    start: int
    down: int
    across: int


@internal
def multiply(a: Matrix, b: Matrix, out: Matrix, rows: int, depth: int, columns: int, add: bool | np.bool_) -> None:
    """out = a @ b, or with `add` out += a @ b, where a is (rows, depth) and b is (depth, columns)."""
    keep_loops_rolled()
    for row in range(0, rows, ROWS):
        in_a, out_rows = offsets(row, rows, a.down), offsets(row, rows, out.down)
        for column in range(0, columns, COLUMNS):
            in_b = offsets(column, columns, b.across)[:COLUMNS]
            out_columns = offsets(column, columns, out.across)[:COLUMNS]
            sums = outer(load_block(a.array, a.start, in_a, (0,)), load_block(b.array, b.start, (0,), in_b))
            if add:
                sums += load_block(out.array, out.start, out_rows, out_columns)
            for k in range(1, depth):
                of_a = load_block(a.array, a.start + k * a.across, in_a, (0,))
                sums += outer(of_a, load_block(b.array, b.start + k * b.down, (0,), in_b))
            store_block(out.array, out.start, out_rows, out_columns, sums)


@inlined
def offsets(first: int, count: int, step: int) -> tuple[int, ...]:
    """Those of five rows or columns. At the matrix's edge the last one is repeated, and so computed twice."""
    last = count - 1
    return (
        first * step,
        min(first + 1, last) * step,
        min(first + 2, last) * step,
        min(first + 3, last) * step,
        min(first + 4, last) * step,
    )
