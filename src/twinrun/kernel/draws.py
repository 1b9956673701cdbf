"""torch's random numbers, for many seeds at once: the same initial weights, order of rows and dropout masks.

torch's CPU generator is the Mersenne Twister MT19937. Asking torch for a run's shuffles would take
longer than training it. tests/comparing/test_engines.py holds these functions to torch's own results.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint32
from numpy.typing import NDArray

from twinrun.kernel.memory import load, store
from twinrun.kernel.vectors import (
    LANES,
    Vector,
    as_floats,
    compiled,
    inlined,
    internal,
    is_below,
    keep_loops_rolled,
    remainder,
)

_WORDS, _REACH = 624, 397


class Twisters(NamedTuple):
    """One generator per lane. All lanes draw in step, so they share a position."""

    words: NDArray[np.uint32]  # (624, LANES)
    position: NDArray[np.int64]  # (1,)
    drawn: NDArray[np.uint32]  # (1, LANES): room for a draw that is used lane by lane


class Shuffler(NamedTuple):
    shuffle: bool
    loader: bool  # whether the batches come from a DataLoader
    main: Twisters  # torch's global generator
    sampler: Twisters  # the one that a DataLoader's sampler seeds for each pass
    rows: NDArray[np.uint32]  # (n, LANES): the row numbers of each lane
    order: NDArray[np.uint32]  # the same, in the order of this pass


def new_shuffler(seeds: NDArray[np.uint32], shuffle: bool, loader: bool, rows: NDArray[np.uint32]) -> Shuffler:
    main, sampler = (
        Twisters(np.zeros((_WORDS, LANES), uint32), np.zeros(1, np.int64), np.zeros((1, LANES), uint32)) for _ in "ab"
    )
    seed(main, seeds[None])
    return Shuffler(shuffle, loader, main, sampler, rows, rows.copy())


@compiled
def seed(twisters: Twisters, seeds: NDArray[np.uint32]) -> None:
    """`seeds` is (1, LANES)."""
    keep_loops_rolled()
    word = load(seeds, 0)
    for index in range(_WORDS):
        store(twisters.words, index, word)
        word = 1812433253 * (word ^ (word >> 30)) + (index + 1)
    twisters.position[0] = 0


@inlined
def draw(twisters: Twisters) -> Vector:
    """Twist one word, as it is needed: a short shuffle uses only a fraction of them."""
    words, here = twisters.words, twisters.position[0]
    following = here + 1 if here + 1 < _WORDS else 0
    far = here + _REACH if here + _REACH < _WORDS else here + _REACH - _WORDS
    y = (load(words, here) & 0x80000000) ^ (load(words, following) & 0x7FFFFFFF)
    y = load(words, far) ^ (y >> 1) ^ ((y & 1) * 0x9908B0DF)
    store(words, here, y)
    twisters.position[0] = following
    y ^= y >> 11
    y ^= (y << 7) & 0x9D2C5680
    y ^= (y << 15) & 0xEFC60000
    return y ^ (y >> 18)


@compiled
def draw_weights(twisters: Twisters, sizes: NDArray[np.int64], weights: NDArray[np.float32]) -> None:
    """Start as nn.Linear does. Each layer takes (fan_in + 1, fan_out) vectors of `weights`, the biases last.

    `weights` may have fewer than LANES columns, for the first lanes alone.
    """
    keep_loops_rolled()
    start = 0
    for layer in range(len(sizes) - 1):
        fan_in, fan_out = sizes[layer], sizes[layer + 1]
        bound = np.float32(1 / np.sqrt(fan_in))
        for count in range((fan_in + 1) * fan_out):
            # torch draws its (fan_out, fan_in) matrix row by row, and then the biases.
            at = count % fan_in * fan_out + count // fan_in if count < fan_in * fan_out else count
            store(twisters.drawn, 0, draw(twisters))
            for lane in range(min(LANES, weights.shape[1])):
                weights[start + at, lane] = (twisters.drawn[0, lane] & 0xFFFFFF) / 2**24 * (2.0 * bound) - bound
        start += (fan_in + 1) * fan_out


@internal
def draw_masks(
    twisters: Twisters, sizes: NDArray[np.int64], units: int, rows: int, keep: float, masks: NDArray[np.float32]
) -> None:
    """Drop the hidden units of a batch as nn.Dropout does. `masks` is laid out as the network's."""
    keep_loops_rolled()
    start = sizes[0] + 1
    # torch makes a double of the low 53 bits of two draws, and keeps the unit if that is below `keep`.
    limit, scale = np.int64(np.ceil(keep * 2.0**53)), np.float32(1) / np.float32(keep)
    for layer in range(1, len(sizes) - 1):
        for row in range(rows):
            for at in range(row * units + start, row * units + start + sizes[layer]):
                high, low = draw(twisters) & 0x1FFFFF, draw(twisters)
                kept = is_below(high, (limit >> 32) + is_below(low, limit & 0xFFFFFFFF))
                store(masks, at, as_floats(kept) * scale)
        start += sizes[layer] + 1


@compiled
def next_order(shuffler: Shuffler) -> None:
    """Put the next pass's rows into `shuffler.order`."""
    source, order = shuffler.main, shuffler.order
    if shuffler.loader:
        # The loader draws 64 bits for its workers, and a shuffling sampler 64 more, of which a seed keeps the low half.
        for _ in range(4 if shuffler.shuffle else 2):
            store(source.drawn, 0, draw(source))
    if not shuffler.shuffle:
        return
    if shuffler.loader:
        seed(shuffler.sampler, source.drawn)
        source = shuffler.sampler
    rows = len(order)
    for row in range(rows):
        store(order, row, load(shuffler.rows, row))
    for row in range(rows - 1):  # torch.randperm
        store(source.drawn, 0, remainder(draw(source), rows - row) + row)
        for lane in range(LANES):
            other = source.drawn[0, lane]
            order[row, lane], order[other, lane] = order[other, lane], order[row, lane]
