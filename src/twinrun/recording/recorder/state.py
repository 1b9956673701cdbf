"""Measure the trained weights before and after each update.

An edit is found by the values, so one made through NumPy is seen too. The writes that a probe saw only give its line.
A small model's values are copied, and measured for many steps at once: for them, a call costs more than its work. A
larger one's are measured where they are, and the sums are read for many steps at once, so an accelerator can run ahead.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from twinrun.recording.recorder.fingerprints import (
    Sums,
    digest,
    is_small,
    joined,
    measure,
    measure_rows,
    sum_of_squares,
)
from twinrun.recording.recorder.journal import Journal
from twinrun.recording.recorder.registry import ModuleRegistry
from twinrun.recording.recorder.transfers import Later
from twinrun.recording.recorder.weights import STEPS_KEPT, Weights
from twinrun.recording.records import MODULUS, Edit, Ending, Moments, Step

_MOST_NAMES = 8


@dataclass(slots=True)
class Update:
    """What is known of one update. For a small model the sums are still vectors."""

    before: Later[Sums] | Tensor
    gradients: list[Tensor] | Tensor
    writes: dict[int, str]  # since the last update: ids of tensors, and the first line that wrote each
    untouched: Later[float] | Tensor | None = None  # the gradient's norm, before the script did something to it
    after: Later[Sums] | Tensor | None = None


class State:
    def __init__(self, journal: Journal, registry: ModuleRegistry, weights: Weights) -> None:
        self._journal, self._registry, self._weights = journal, registry, weights
        self.trained: dict[int, Tensor] = {}  # by number
        self.identities: set[int] = set()
        self.writes: dict[int, str] = {}
        self._is_small = False
        self._members: Mapping[int, Tensor] = {}
        self._waiting: list[tuple[Step, Update]] = []
        self._last: Sums | None = None
        self._last_gradient = 0.0
        self._edit: Edit | None = None

    def note_write(self, identities: Iterable[int], location: str) -> None:
        for identity in identities:
            self.writes.setdefault(identity, location)

    def size_of(self, gradients: list[Tensor], scale: Later[float] | None) -> Later[float] | Tensor:
        """Return a value for `Update.untouched`. `scale` is a GradScaler's."""
        if self._is_small and not scale and gradients and is_small(gradients):
            return joined(gradients)
        squares = sum_of_squares(gradients)
        return lambda: math.sqrt(squares()) / (scale() if scale else 1)

    def before_update(
        self, members: Mapping[int, Tensor], gradients: Mapping[int, Tensor | None], values: Mapping[int, Tensor]
    ) -> Update:
        """`members` are about to be updated. A hand-written update is over by now, and gives their old `values`."""
        if members is not self._members or self._journal.step % STEPS_KEPT == 0:
            self._admit(members, values)
        tensors = list(({**self.trained, **values} if values else self.trained).values())
        dense = [_dense(gradients.get(number), tensor) for number, tensor in self.trained.items()]
        if self._is_small:
            return Update(joined(tensors), joined(dense), self.writes)
        return Update(measure(tensors, dense), dense, self.writes)

    def edited_from(self, members: Mapping[int, Tensor], values: Mapping[int, Tensor], location: str) -> None:
        """Weights that may be new to us have been written to since they held `values`."""
        self._admit(members, values)
        self.catch_up()
        self._look_for_edit(measure(values.get(n, t) for n, t in self.trained.items())(), self.writes)
        changed = [tensor for n, tensor in members.items() if n in values and not torch.equal(tensor, values[n])]
        # Their earlier writes only led up to `values`.
        self.writes = {identity: line for identity, line in self.writes.items() if identity not in self.identities}
        self.note_write(map(id, changed), location)

    def after_update(self, step: Step, update: Update) -> None:
        """The step's fields are filled in by the next `catch_up` at the latest."""
        self.writes, tensors = {}, list(self.trained.values())
        if isinstance(update.gradients, Tensor):
            update.after = joined(tensors)
        else:
            update.after, update.gradients = measure(tensors, update.gradients), []
        self._waiting.append((step, update))

    def catch_up(self) -> None:
        waiting, self._waiting = self._waiting, []
        parts = [[getattr(update, part) for _, update in waiting] for part in ("before", "gradients", "after")]
        if waiting and self._is_small:
            before, gradients, after = map(torch.stack, parts)
            sums = measure_rows(before, gradients)(), measure_rows(after, gradients)()
        else:
            sums = [later() for later in parts[0]], [later() for later in parts[2]]
        for (step, update), old, new in zip(waiting, *sums, strict=True):
            self._fill(step, update, old, new)

    def take_as_given(self) -> None:
        """The recorder itself has changed the weights."""
        self.catch_up()
        self._last = measure(self.trained.values())()

    def finish(self, ending: Ending) -> None:
        self._look_for_edit(measure(self.trained.values())(), self.writes)
        ending.edit = self._edit
        ending.digests = {number: digest([tensor]) for number, tensor in self._weights.recent().items()}

    def _admit(self, members: Mapping[int, Tensor], values: Mapping[int, Tensor]) -> None:
        """Follow new weights from now on, and let go of those that are no longer used."""
        trained, self._members = self.trained, members
        if self._journal.step % STEPS_KEPT == 0:
            recent = self._weights.recent()
            trained = {number: tensor for number, tensor in trained.items() if number in recent}
        if len(trained) != len(self.trained) or any(trained.get(n) is not tensor for n, tensor in members.items()):
            self.catch_up()
            self._look_for_edit(measure(values.get(n, t) for n, t in self.trained.items())(), self.writes)
            self.trained, self._last = dict(sorted({**trained, **members}.items())), None
            self.identities, self._is_small = set(map(id, self.trained.values())), is_small(self.trained.values())

    def _fill(self, step: Step, update: Update, before: Sums, after: Sums) -> None:
        squares, largest = after.other_squares, after.other_largest
        self._look_for_edit(before, update.writes)
        step.change, step.fingerprint = (after.digest - before.digest) % MODULUS, after.fingerprint
        step.moments = Moments(before.squares, after.squares, squares, before.product, after.product - before.product)
        if update.untouched is not None:
            step.gradient = length(update.untouched), math.sqrt(squares), largest
        step.repeat = step.repeat if self._last_gradient == squares > 0 else None
        step.edit, self._edit, self._last, self._last_gradient = self._edit, None, after, squares

    def _look_for_edit(self, now: Sums, writes: Mapping[int, str]) -> None:
        last, self._last = self._last, now
        if last and last.fingerprint != now.fingerprint:
            written, names = [key for key in writes if key in self.identities], self._registry.tensor_names()
            self._edit = Edit(
                (now.digest - last.digest) % MODULUS,
                now.squares - last.squares,
                writes[written[0]] if written else "",
                [names[identity] for identity in written if identity in names][:_MOST_NAMES],
            )


def length(size: Later[float] | Tensor) -> float:
    """Of what `State.size_of` returned."""
    return float(size.norm(dtype=torch.float64)) if isinstance(size, Tensor) else size()


def _dense(gradient: Tensor | None, weight: Tensor) -> Tensor:
    """Return a gradient whose values line up with the weight's."""
    if gradient is None or weight.is_sparse:
        return torch.zeros_like(weight) if not weight.is_sparse else weight.detach() * 0
    return gradient.to_dense() if gradient.is_sparse else gradient
