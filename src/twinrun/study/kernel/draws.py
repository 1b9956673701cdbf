"""torch's random numbers, for many seeds at once: the same initial weights, and the same order of rows.

torch's CPU generator is the Mersenne Twister MT19937. Asking torch for a run's shuffles would take
longer than training it. tests/study/test_engines.py holds these functions to torch's own results.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint32
from numpy.typing import NDArray

from twinrun.study.kernel.vectors import LANES, compiled, inlined

_WORDS, _REACH = 624, 397
FIXED, SLICES, LOADER = range(3)  # how a pass gets its order


class Twisters(NamedTuple):
    """One generator per lane. All lanes draw in step, so they share a position."""

    words: NDArray[np.uint32]  # (624, LANES)
    position: NDArray[np.int64]  # (1,)
    drawn: NDArray[np.uint32]  # (LANES,): the latest draw


class Shuffler(NamedTuple):
    kind: int
    main: Twisters  # torch's global generator
    sampler: Twisters  # the one that a DataLoader's sampler seeds for each pass
    order: NDArray[np.int32]  # (rows, LANES)


def new_shuffler(seeds: NDArray[np.uint32], kind: int, rows: int) -> Shuffler:
    main, sampler = (
        Twisters(np.zeros((_WORDS, LANES), uint32), np.zeros(1, np.int64), np.zeros(LANES, uint32)) for _ in "ab"
    )
    seed(main, seeds)
    return Shuffler(kind, main, sampler, np.repeat(np.arange(rows, dtype=np.int32)[:, None], LANES, axis=1))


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
def next_order(shuffler: Shuffler) -> None:
    """Put the next pass's rows into `shuffler.order`."""
    if shuffler.kind == FIXED:
        return
    source, order = shuffler.main, shuffler.order
    if shuffler.kind == LOADER:
        # The loader draws 64 bits for its workers, and its sampler 64 more, of which a seed keeps the low half.
        for _ in range(4):
            draw(source)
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
