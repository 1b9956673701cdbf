"""Where the random generators stand, and who drew from them."""

import ctypes
import random
import sys
import zlib
from collections import Counter
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from twinrun.recording.recorder.locations import is_library
from twinrun.recording.recorder.seeds import NUMPY, PYTHON, TORCH, Seeds
from twinrun.recording.records import MOST_DRAWS, Draw

CPU = torch.device("cpu")
_STILL_AFTER, _LOOK_EVERY = 32, 101  # generators that have stood still for so many steps are read only now and then
_METHODS, _RANDOM = (MethodType, BuiltinMethodType), type(random.shuffle.__self__)  # type: ignore[attr-defined]


class Generators:
    def __init__(self, seeds: Seeds) -> None:
        self._seeds = seeds
        self._draws: Counter[tuple[str, str]] = Counter()
        self._states: dict[str, int] = {}
        self._still_for = 0
        self.moved_streams()

    def draw(self, how: str, location: str, generator: torch.Generator | None = None, device: Any = CPU) -> Draw:
        """Note a draw that is about to be made."""
        shared = generator is None or generator is torch.default_generator
        if shared:
            self.note(how, location)
        return Draw(how, shared, torch_state(generator, device), location, device.type)

    def note(self, how: str, location: str) -> None:
        self._seeds.used(TORCH, location)
        if len(self._draws) < MOST_DRAWS or (how, location) in self._draws:
            self._draws[how, location] += 1

    def take_draws(self) -> tuple[list[tuple[str, str]], list[int]]:
        """Return the draws since the last call, and how often each was made."""
        taken = list(self._draws), list(self._draws.values())
        self._draws.clear()
        return taken

    def moved_streams(self) -> dict[str, int]:
        """Return the states of the generators outside torch that have moved since the last call."""
        self._still_for += 1
        if self._still_for > _STILL_AFTER and self._still_for % _LOOK_EVERY:
            return {}
        states = {NUMPY: state_of(np.random.mtrand._rand), PYTHON: hash(random.getstate()[1]) % 2**32}
        states |= {name: state_of(generator) for name, generator in self._seeds.generators}
        moved = {name: state for name, state in states.items() if self._states.get(name) != state}
        for name in moved.keys() & self._states.keys() & {NUMPY, PYTHON}:
            # Some libraries draw from `random` while they are imported.
            if name not in self._seeds.seeded and (name == NUMPY or _script_imports_random()):
                self._seeds.used(name, "")
        if PYTHON not in self._seeds.seeded:  # then the script neither seeds nor imports it
            moved.pop(PYTHON, None)
        self._states, self._still_for = states, 0 if moved else self._still_for
        return moved


def torch_state(generator: torch.Generator | None = None, device: torch.device = CPU) -> int:
    """Without a generator, that is the state of the device's own."""
    if generator is None and device.type not in ("cpu", "meta"):
        state = torch.get_device_module(device).get_rng_state(device)
    else:
        state = (generator or torch.default_generator).get_state()
    return zlib.crc32(ctypes.string_at(state.data_ptr(), state.numel()))


def state_of(generator: Any) -> int:
    if isinstance(generator, torch.Generator):
        return torch_state(generator)
    if isinstance(generator, random.Random):
        return hash(generator.getstate()[1]) % 2**32
    bits = generator.bit_generator if isinstance(generator, np.random.Generator) else generator._bit_generator
    if type(bits).__name__ == "MT19937":  # its `state` property copies word by word, at twenty times the cost
        return zlib.crc32(ctypes.string_at(bits.ctypes.state_address, 625 * 4))
    return zlib.crc32(repr(bits.state["state"]).encode())


def generators_in(dataset: object, depth: int = 3) -> list[Any]:
    """Find the generators that a dataset or its transforms hold."""
    if isinstance(dataset, np.random.mtrand.RandomState | np.random.Generator | random.Random | torch.Generator):
        return [] if isinstance(dataset, random.SystemRandom) else [dataset]
    parts = dataset[:8] if isinstance(dataset, list | tuple) else list(getattr(dataset, "__dict__", {}).values())[:32]
    return [found for part in parts for found in generators_in(part, depth - 1)] if depth else []


def is_order(draw: Draw) -> bool:
    return draw.how in ("randperm", "randint", "multinomial")


def _script_imports_random() -> bool:
    modules = [vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType]
    values = [value for names in modules if not is_library(names.get("__file__") or "<") for value in names.values()]
    return any(value is random or (type(value) in _METHODS and type(value.__self__) is _RANDOM) for value in values)
