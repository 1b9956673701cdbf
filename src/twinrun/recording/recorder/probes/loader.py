"""Which DataLoader a batch came from, what it drew, and how long it took."""

import contextlib
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from torch.utils import data

from twinrun.recording.recorder.generators import generators_in, state_of, torch_state
from twinrun.recording.recorder.journal import Guard
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.probes.switch import ProbeSwitch
from twinrun.recording.recorder.steps import Steps
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.recorder.torch_compat import batches_yielded, loader_iterator
from twinrun.recording.records import SHUFFLES, Draw, Loader


@dataclass
class _Epoch:
    loader: int
    location: str
    order: Draw | None = None
    noise: Draw | None = None


class _Loaders:
    def __init__(self, steps: Steps, switch: ProbeSwitch) -> None:
        self._steps, self._switch, self._guard = steps, switch, Guard(steps.journal, "a DataLoader")
        self._locations: Tags[str] = Tags()
        self._epochs: Tags[_Epoch] = Tags()
        self._numbers: dict[str, int] = {}  # a script may make its loader anew for each epoch

    def make(self, start: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        start(loader, *args, **kwargs)
        self._locations.set(loader, self._steps.journal.here())

    def begin_epoch(self, begin: Any, loader: Any) -> Any:
        if not self._switch.on or self._switch.fetching:
            return begin(loader)
        started, suspension, epoch = perf_counter(), self._switch.suspend(), None
        try:
            with self._guard:
                epoch = self._describe(loader)
            iterator = begin(loader)
        finally:
            self._switch.resume(suspension)
        if epoch:
            self._epochs.set(iterator, epoch)
        self._steps.clock.data += perf_counter() - started
        return iterator

    def next_batch(self, fetch: Any, iterator: Any) -> Any:
        steps, switch, epoch = self._steps, self._switch, self._epochs.get(iterator)
        if not switch.on or not epoch:
            return fetch(iterator)
        suspension = switch.suspend()
        try:
            # Whether fetching draws is checked at an epoch's second batch: at the first, the sampler does.
            may_draw = batches_yielded(iterator) == 1 or (epoch.noise and epoch.noise.shared)
            state, started = torch_state() if may_draw else None, perf_counter()
            if steps.schedule.closely and batches_yielded(iterator) < 3:
                batch = self._watched(fetch, iterator, suspension)
                epoch.order, switch.shuffle = epoch.order or switch.shuffle, None
            else:
                batch = fetch(iterator)
            steps.clock.data += perf_counter() - started
            if state is not None and state != torch_state():
                epoch.noise = Draw("the dataset", True, state, epoch.location)
        finally:
            switch.resume(suspension)
        steps.batch_source = epoch.loader, epoch.order, epoch.noise
        return batch

    def _watched(self, fetch: Any, iterator: Any, suspension: Any) -> Any:
        """Let the function mode see whether a sampler of the user's own shuffles."""
        self._switch.resume(suspension)
        self._switch.fetching = True
        try:
            return fetch(iterator)
        finally:
            self._switch.fetching = False
            self._switch.suspend()

    def _describe(self, loader: Any) -> _Epoch:
        journal, rows = self._steps.journal, None
        location = self._locations.get(loader) or journal.here()
        with contextlib.suppress(TypeError, NotImplementedError):  # a dataset need not have a length
            rows = len(loader.sampler)
        record = Loader(rows, loader.num_workers, loader.drop_last, location, self._dataset_location(loader.dataset))
        record.batch_size = loader.batch_size
        if repr(record) not in self._numbers:
            self._numbers[repr(record)] = journal.write(record)
        epoch = _Epoch(self._numbers[repr(record)], location)
        start = self._steps.generators.draw("starting a DataLoader", location, loader.generator)
        sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
        if hasattr(sampler, "generator"):  # torch's random samplers
            how = SHUFFLES if type(sampler) is data.RandomSampler else type(sampler).__name__
            epoch.order = Draw(how, sampler.generator is None, start.state, location)
        if own := generators_in(loader.dataset):
            epoch.noise = Draw("the dataset's own generator", False, sum(map(state_of, own)), location)
        return epoch

    def _dataset_location(self, dataset: Any) -> str:
        while isinstance(dataset, data.Subset):
            dataset = dataset.dataset
        method = getattr(
            type(dataset), "__iter__" if isinstance(dataset, data.IterableDataset) else "__getitem__", None
        )
        return self._steps.journal.locations.of(method.__code__) if hasattr(method, "__code__") else ""  # type: ignore[union-attr]


def watch(steps: Steps, switch: ProbeSwitch, patches: Patches) -> None:
    loaders = _Loaders(steps, switch)
    patches.around(data.DataLoader, "__init__")(loaders.make)
    patches.around(data.DataLoader, "__iter__")(loaders.begin_epoch)
    patches.around(loader_iterator(), "__next__")(loaders.next_batch)
