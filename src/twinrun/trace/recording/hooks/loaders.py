"""Which DataLoader a batch came from, what it drew, and how long it took."""

from collections.abc import Sized
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

from torch.utils import data

from twinrun.trace.recording.hooks.patching import around
from twinrun.trace.recording.randomness import generators_in, state_of, torch_state
from twinrun.trace.recording.recorder import Recorder
from twinrun.trace.recording.watcher import Watcher
from twinrun.trace.records import Draw, Loader


def watch_loaders(recorder: Recorder, watcher: Watcher) -> None:
    numbers: WeakKeyDictionary[Any, tuple[int, str]] = WeakKeyDictionary()
    sources: WeakKeyDictionary[Any, tuple[int, str, Draw | None, Draw | None]] = WeakKeyDictionary()
    written: dict[str, int] = {}

    @around(data.DataLoader, "__init__")
    def note_loader(start: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        start(loader, *args, **kwargs)
        site = recorder.sites.here()
        rows = len(loader.sampler) if isinstance(loader.sampler, Sized) else None
        record = Loader(rows, loader.num_workers, loader.drop_last, site)
        if repr(record) not in written:  # a script may make its loader anew for each epoch
            written[repr(record)] = recorder.writer.write(record)
        numbers[loader] = written[repr(record)], site

    @around(data.DataLoader, "__iter__")
    def note_epoch(begin: Any, loader: Any) -> Any:
        if watcher.paused or loader not in numbers:
            return begin(loader)
        started, (number, site) = perf_counter(), numbers[loader]
        with watcher.away():
            start = recorder.randomness.draw("starting a DataLoader", site, loader.generator)
            sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
            order = noise = None
            if hasattr(sampler, "generator"):  # torch's random samplers
                how = "DataLoader shuffles" if type(sampler) is data.RandomSampler else type(sampler).__name__
                order = Draw(how, sampler.generator is None, start.state, site)
            if own := generators_in(loader.dataset):
                noise = Draw("the dataset's own generator", False, sum(map(state_of, own)), site)
            iterator = begin(loader)
        sources[iterator] = number, site, order, noise
        recorder.clock.data += perf_counter() - started
        return iterator

    @around(data.dataloader._BaseDataLoaderIter, "__next__")
    def note_batch(fetch: Any, iterator: Any) -> Any:
        if watcher.paused or iterator not in sources:
            return fetch(iterator)
        number, site, order, noise = sources[iterator]
        left, watcher.paused = watcher.leave(), True
        try:
            # Whether fetching draws is checked at an epoch's second batch: at the first, the sampler does.
            state = torch_state() if iterator._num_yielded == 1 or (noise and noise.shared) else None
            started = perf_counter()
            batch = fetch(iterator)
            recorder.clock.data += perf_counter() - started
            if state is not None and state != torch_state():
                noise = Draw("the dataset", True, state, site)
                sources[iterator] = number, site, order, noise
        finally:
            watcher.paused = False
            watcher.come_back(left)
        recorder.batch_source = number, order, noise
        return batch
