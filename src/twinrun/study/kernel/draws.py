"""torch's random numbers, for many seeds at once: the same initial weights, order of rows and dropout masks.

torch's CPU generator is the Mersenne Twister MT19937. Asking torch for a run's shuffles would take
longer than training it. tests/study/test_engines.py holds these functions to torch's own results.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint32
from numpy.typing import NDArray

from twinrun.study.kernel.vectors import LANES, ROWS, compiled, inlined

_WORDS, _REACH = 624, 397


class Twisters(NamedTuple):
    """One generator per lane. All lanes draw in step, so they share a position."""

    words: NDArray[np.uint32]  # (624, LANES)
    position: NDArray[np.int64]  # (1,)
    drawn: NDArray[np.uint32]  # (LANES,): the latest draw
    earlier: NDArray[np.uint32]  # (LANES,): room to keep one, for numbers of 64 bits


class Shuffler(NamedTuple):
    shuffle: bool
    loader: bool  # whether the batches come from a DataLoader
    main: Twisters  # torch's global generator
    sampler: Twisters  # the one that a DataLoader's sampler seeds for each pass
    order: NDArray[np.int32]  # (rows, LANES)


def new_shuffler(seeds: NDArray[np.uint32], shuffle: bool, loader: bool, rows: int) -> Shuffler:
    main, sampler = (
        Twisters(np.zeros((_WORDS, LANES), uint32), np.zeros(1, np.int64), *np.zeros((2, LANES), uint32)) for _ in "ab"
    )
    seed(main, seeds)
    order = np.repeat(np.arange(rows, dtype=np.int32)[:, None], LANES, axis=1)
    return Shuffler(shuffle, loader, main, sampler, order)


@compiled
def seed(twisters: Twisters, seeds: NDArray[np.uint32]) -> None:
    words = twisters.words
    for lane in range(LANES):
        words[0, lane] = seeds[lane]
    for index in range(1, _WORDS):
        for lane in range(LANES):
            last = words[index - 1, lane]
            words[index, lane] = uint32(1812433253) * uint32(last ^ (last >> 30)) + uint32(index)
    twisters.position[0] = 0


@inlined
def draw(twisters: Twisters) -> NDArray[np.uint32]:
    """Twist one word, as it is needed: a short shuffle uses only a fraction of them."""
    words, drawn, here = twisters.words, twisters.drawn, twisters.position[0]
    following, far = (here + 1) % _WORDS, (here + _REACH) % _WORDS
    for lane in range(LANES):
        y = uint32((words[here, lane] & 0x80000000) | (words[following, lane] & 0x7FFFFFFF))
        drawn[lane] = words[far, lane] ^ (y >> 1) ^ ((y & 1) * 0x9908B0DF)
    for lane in range(LANES):
        y = words[here, lane] = drawn[lane]
        y = uint32(y ^ (y >> 11))
        y = uint32(y ^ ((y << 7) & 0x9D2C5680))
        y = uint32(y ^ ((y << 15) & 0xEFC60000))
        drawn[lane] = y ^ (y >> 18)
    twisters.position[0] = following
    return drawn


@compiled
def draw_weights(twisters: Twisters, sizes: NDArray[np.int64], weights: NDArray[np.float32]) -> None:
    """Start as nn.Linear does. Each layer takes (fan_in + 1, fan_out) vectors of `weights`, the biases last."""
    start = 0
    for layer in range(len(sizes) - 1):
        fan_in, fan_out = sizes[layer], sizes[layer + 1]
        bound = np.float32(1 / np.sqrt(fan_in))
        for count in range((fan_in + 1) * fan_out):
            # torch draws its (fan_out, fan_in) matrix row by row, and then the biases.
            at = count % fan_in * fan_out + count // fan_in if count < fan_in * fan_out else count
            drawn = draw(twisters)
            for lane in range(LANES):
                weights[start + at, lane] = (drawn[lane] & 0xFFFFFF) / 2**24 * (2.0 * bound) - bound
        start += (fan_in + 1) * fan_out


@compiled
def draw_masks(
    twisters: Twisters, sizes: NDArray[np.int64], rows: int, keep: float, masks: NDArray[np.float32]
) -> None:
    """Drop the hidden units of a batch as nn.Dropout does. `masks` is laid out as the network's."""
    units, start = sizes.sum(), sizes[0]
    # torch makes a double of the low 53 bits of two draws, and keeps the unit if that is below `keep`.
    limit, scale = np.int64(np.ceil(keep * 2.0**53)), np.float32(1) / np.float32(keep)
    high = twisters.earlier
    for layer in range(1, len(sizes) - 1):
        for row in range(rows):
            first = row // ROWS * units + start
            for unit in range(first, first + sizes[layer]):
                drawn = draw(twisters)
                for lane in range(LANES):
                    high[lane] = drawn[lane] & 0x1FFFFF
                drawn = draw(twisters)
                for lane in range(LANES):
                    kept = (np.int64(high[lane]) << 32 | np.int64(drawn[lane])) < limit
                    masks[unit, row % ROWS, lane] = scale if kept else 0
        start += sizes[layer]


@compiled
def next_order(shuffler: Shuffler) -> None:
    """Put the next pass's rows into `shuffler.order`."""
    source, order = shuffler.main, shuffler.order
    if shuffler.loader:
        # The loader draws 64 bits for its workers, and a shuffling sampler 64 more, of which a seed keeps the low half.
        for _ in range(4 if shuffler.shuffle else 2):
            draw(source)
    if not shuffler.shuffle:
        return
    if shuffler.loader:
        seed(shuffler.sampler, source.drawn)
        source = shuffler.sampler
    rows = len(order)
    for row in range(rows):
        for lane in range(LANES):
            order[row, lane] = row
    for row in range(rows - 1):  # torch.randperm
        drawn = draw(source)
        for lane in range(LANES):
            other = row + uint32(drawn[lane] % uint32(rows - row))
            order[row, lane], order[other, lane] = order[other, lane], order[row, lane]
