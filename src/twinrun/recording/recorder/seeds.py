"""Note every seed that the script sets, and shift them all by one amount for `twinrun compare`."""

import functools
import numbers
import random
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from twinrun.recording.recorder.journal import Journal
from twinrun.recording.recorder.locations import library_is_importing
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.records import Seeding

TORCH, NUMPY, PYTHON = "torch's global generator", "NumPy's global generator", "Python's random module"
_MOST_NOTED = 200


class Seeds:
    def __init__(self, journal: Journal, shift: int) -> None:
        self.journal, self.shift = journal, shift
        self.seeded: set[str] = set()
        self.generators: deque[tuple[str, Any]] = deque(maxlen=4)  # the script's latest own NumPy generators
        self._noted = 0

    def watch(self, patches: Patches, assume_seeded: bool) -> None:
        """A recording that starts late has missed the seeds, and must not call their generators unseeded."""
        self.seeded |= {TORCH, NUMPY, PYTHON} if assume_seeded else set()
        self._patch = functools.partial(patches.set, hidden_from_compiler=False)
        self._patch(random, "seed", self._wrap(random.seed, PYTHON))
        patches.after_import("numpy.random", self._watch_numpy)
        patches.after_import("torch", self._watch_torch)
        if self.shift:
            self._patch(random, "Random", self._subclass(random.Random, "a random.Random"))

    def used(self, generator: str, location: str) -> None:
        if generator not in self.seeded:
            self.seeded.add(generator)
            self.journal.write(Seeding(generator, None, location))

    def _watch_numpy(self) -> None:
        module = sys.modules["numpy.random"]  # not yet an attribute of numpy
        self._patch(module, "seed", self._wrap(module.seed, NUMPY))
        self._patch(module, "default_rng", self._wrap(module.default_rng, "a NumPy Generator"))
        if self.shift:  # standing in for a class is riskier than for a function, so plain recording does not
            for name in ("RandomState", "PCG64", "MT19937", "SeedSequence"):
                self._patch(module, name, self._subclass(getattr(module, name), f"a NumPy {name}"))

    def _watch_torch(self) -> None:
        import torch

        # Two wrappers: if both names were one function, Dynamo would wrap it again, and hide who calls it.
        for owner in (torch, torch.random):
            self._patch(owner, "manual_seed", self._wrap(owner.manual_seed, TORCH))
        if self.shift:
            for name in ("manual_seed", "manual_seed_all"):
                self._patch(torch.cuda, name, self._wrap(getattr(torch.cuda, name), "CUDA's generator"))
            self._patch(torch, "Generator", self._subclass(torch.Generator, "a torch.Generator", "manual_seed"))

    def _wrap(self, function: Callable[..., Any], generator: str, position: int = 0) -> Any:
        @functools.wraps(function)
        def seeded(*args: Any, **kwargs: Any) -> Any:
            caller = sys._getframe(1).f_globals.get("__name__", "")
            # The seeds that torch sets itself, as for a sampler, are drawn from one that was shifted already.
            if caller.startswith(("torch.", "numpy.")) or library_is_importing(sys._getframe(1)):
                return function(*args, **kwargs)
            key = next((key for key in ("seed", "a", "x", "entropy") if key in kwargs), None)
            seed = args[position] if len(args) > position else kwargs.get(key or "")
            if self._noted < _MOST_NOTED and (seed is None or isinstance(seed, numbers.Integral)):
                self._noted += 1
                self.journal.write(Seeding(generator, seed if seed is None else int(seed), self.journal.here()))
            self.seeded.add(generator)
            if self.shift and isinstance(seed, numbers.Integral):
                shifted = (int(seed) + self.shift) % (2**32 if 0 <= int(seed) < 2**32 else 2**63)
                args, kwargs = (
                    (args, kwargs | {key: shifted})
                    if key
                    else ((*args[:position], shifted, *args[position + 1 :]), kwargs)
                )
            result = function(*args, **kwargs)
            if hasattr(result, "bit_generator"):
                self.generators.append((f"the NumPy Generator seeded with {seed}"[:60], result))
            return result

        return seeded

    def _subclass(self, original: Any, generator: str, method: str = "__init__") -> Any:
        """Return a stand-in for a class whose methods cannot be replaced. The original's instances pass for its own."""

        class PassesFor(type(original)):  # type: ignore[misc]
            def __instancecheck__(cls, instance: object) -> bool:
                return isinstance(instance, original) if cls is stand_in else type.__instancecheck__(cls, instance)

        namespace = {method: self._wrap(getattr(original, method), generator, 1), "__module__": original.__module__}
        stand_in = PassesFor(original.__name__, (original,), namespace)
        return stand_in
