"""Connect the recorder to torch's modules, optimizers and loaders, which the watcher cannot see."""

import functools
import os
import sys
from collections.abc import Callable, Sized
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.optim import Optimizer, lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils import data

from twinrun.trace.recording.graph import Forward, tensors_in
from twinrun.trace.recording.randomness import generators_in, state_of, torch_state
from twinrun.trace.recording.recorder import Recorder
from twinrun.trace.recording.session import Session
from twinrun.trace.recording.sites import library_is_importing
from twinrun.trace.recording.watcher import Watcher
from twinrun.trace.records import Draw, Loader

# In evaluation these take a fused path, but only if no function mode is active.
_FUSED = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)


def install(session: Session) -> None:
    recorder = Recorder(session)
    watcher = Watcher(recorder)

    def finish() -> dict[str, Any]:
        watcher.leave()
        environment = {"torch": torch.__version__, "threads": str(torch.get_num_threads())}
        return recorder.finish() | {"environment": environment}

    def stand_down() -> None:
        watcher.leave()
        watcher.paused = True

    session.finish_recording = finish
    os.register_at_fork(after_in_child=stand_down)
    _watch_modules(recorder, watcher)
    _watch_optimizers(recorder, watcher)
    _watch_loaders(recorder, watcher)
    _decline_what_cannot_be_seen(session)
    watcher.__enter__()


def _around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a function with the decorated one, which gets the original as its first argument."""
    original = getattr(owner, name)

    def patch(replacement: Callable[..., Any]) -> None:
        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        setattr(owner, name, patched)

    return patch


def _watch_modules(recorder: Recorder, watcher: Watcher) -> None:
    graph, original = recorder.graph, nn.Module.__call__

    def enter_model(arguments: list[torch.Tensor]) -> None:
        """What the outermost module is given is the data. All that it then does to it belongs to the model."""
        left = watcher.leave()
        if recorder.may_have_updated:
            recorder.settle()
        given = [
            tensor
            for tensor in arguments
            if tensor.is_leaf and graph.nodes.get(tensor) is None and not isinstance(tensor, nn.Parameter)
            if not recorder.rules.is_optimized(tensor)
        ]
        forward = Forward(given[0], recorder.sites.here(), perf_counter()) if given else None
        for tensor in given:
            graph.arguments[id(tensor)] = node = graph.data(tensor)
            node.forward = forward
        watcher.come_back(left)

    def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        outer = watcher.training
        if watcher.paused or (outer is None and next(module.parameters(), None) is None):
            return original(module, *args, **kwargs)
        if outer is None:
            enter_model(tensors_in((args, kwargs)))
        watcher.training = module.training
        try:
            if isinstance(module, torch.jit.ScriptModule) or (not module.training and _may_fuse(module)):
                with watcher.away():
                    result = original(module, *args, **kwargs)
                    watcher.attach(
                        watcher.node_for(type(module), tensors_in((args, kwargs)) + [*module.parameters()], {}), result
                    )
                return result
            return original(module, *args, **kwargs)
        finally:
            watcher.training = outer
            if outer is None:
                graph.arguments.clear()

    nn.Module.__call__ = call  # type: ignore[method-assign]

    def note_parameter(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        recorder.weights.sites.set(parameter, recorder.sites.here())

    nn.modules.module.register_module_parameter_registration_hook(note_parameter)

    @_around(nn.Module, "load_state_dict")
    def load_state_dict(load: Any, *args: Any, **kwargs: Any) -> Any:
        with watcher.away():
            recorder.settle()
        return load(*args, **kwargs)


def _may_fuse(module: nn.Module) -> bool:
    return isinstance(module, _FUSED) and not (
        torch.is_grad_enabled() and any(p.requires_grad for p in module.parameters())
    )


class _OptimizerHooks:
    """The watcher is away during a step, except for the first call of its closure: Lightning trains in there."""

    def __init__(self, recorder: Recorder, watcher: Watcher) -> None:
        self.recorder, self.watcher = recorder, watcher
        self.outermost: Optimizer | None = None
        self.depth = 0
        self.left = self.ready = False
        self.started = 0.0

    def before(self, optimizer: Optimizer, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
        self.depth += 1  # an optimizer may wrap another, or call its base class's step
        if self.depth > 1 or self.watcher.paused:
            return None
        self.outermost, self.ready = optimizer, False
        closure = kwargs.get("closure") or next(iter(args[1:]), None)
        if not callable(closure):
            self._get_ready(optimizer)
            return None

        def watched() -> Any:
            if self.ready:  # a line search, whose course follows from the first call
                return closure()
            depth, self.depth = self.depth, 0  # with manual optimisation, Lightning steps within a step
            loss = closure()
            self.depth, self.outermost = depth, optimizer
            self._get_ready(optimizer)
            return loss

        return (args, kwargs | {"closure": watched}) if "closure" in kwargs else ((args[0], watched, *args[2:]), kwargs)

    def _get_ready(self, optimizer: Optimizer) -> None:
        self.left, self.ready, self.watcher.paused = self.watcher.leave(), True, True
        self.recorder.before_update(optimizer)
        self.started = perf_counter()

    def after(self, optimizer: Optimizer, *_: Any) -> None:
        self.depth -= 1
        if self.depth or optimizer is not self.outermost:
            return
        if not self.ready:  # it never called its closure
            self._get_ready(optimizer)
        self.recorder.clock.compute += perf_counter() - self.started
        self.recorder.after_update(optimizer)
        self.outermost, self.ready, self.watcher.paused = None, False, False
        self.watcher.come_back(self.left)


def _watch_optimizers(recorder: Recorder, watcher: Watcher) -> None:
    hooks, rules = _OptimizerHooks(recorder, watcher), recorder.rules
    register_optimizer_step_pre_hook(hooks.before)
    register_optimizer_step_post_hook(hooks.after)

    @_around(Optimizer, "add_param_group")
    def add_param_group(add: Any, optimizer: Optimizer, param_group: dict[str, Any]) -> None:
        add(optimizer, param_group)
        rules.notes.setdefault(optimizer, {"site": recorder.sites.here()})
        for tensor in optimizer.param_groups[-1]["params"]:
            rules.optimized.set(tensor, True)

    @_around(Optimizer, "zero_grad")
    def zero_grad(clear: Any, *args: Any, **kwargs: Any) -> None:
        if recorder.passes:  # after a backward pass, clearing is a change to the gradients like any other
            return clear(*args, **kwargs)  # type: ignore[no-any-return]
        left = watcher.leave()
        try:
            clear(*args, **kwargs)
        finally:
            watcher.come_back(left)

    for kind in (lr_scheduler.LRScheduler, lr_scheduler.ReduceLROnPlateau):

        @_around(kind, "__init__")
        def note_schedule(start: Any, schedule: Any, *args: Any, **kwargs: Any) -> None:
            start(schedule, *args, **kwargs)
            notes = rules.notes.setdefault(schedule.optimizer, {})
            notes["schedule_site"] = recorder.sites.here()
            if isinstance(schedule, lr_scheduler.ReduceLROnPlateau):
                keys = ("mode", "factor", "patience", "threshold", "cooldown")
                notes["plateau"] = ", ".join(f"{key}={getattr(schedule, key)}" for key in keys)


def _watch_loaders(recorder: Recorder, watcher: Watcher) -> None:
    numbers: WeakKeyDictionary[Any, tuple[int, str]] = WeakKeyDictionary()
    sources: WeakKeyDictionary[Any, tuple[int, str, Draw | None, Draw | None]] = WeakKeyDictionary()
    written: dict[str, int] = {}

    @_around(data.DataLoader, "__init__")
    def note_loader(start: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        start(loader, *args, **kwargs)
        site = recorder.sites.here()
        rows = len(loader.sampler) if isinstance(loader.sampler, Sized) else None
        record = Loader(rows, loader.num_workers, loader.drop_last, site)
        if repr(record) not in written:  # a script may make its loader anew for each epoch
            written[repr(record)] = recorder.writer.write(record)
        numbers[loader] = written[repr(record)], site

    @_around(data.DataLoader, "__iter__")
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

    @_around(data.dataloader._BaseDataLoaderIter, "__next__")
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


def _decline_what_cannot_be_seen(session: Session) -> None:
    @_around(torch, "compile")
    def compile_model(compile_it: Any, *args: Any, **kwargs: Any) -> Any:
        if not (kwargs.get("disable") or os.environ.get("TORCHDYNAMO_DISABLE") == "1") and not library_is_importing(
            sys._getframe(2)
        ):
            session.decline(
                "uses torch.compile, whose fused kernels cannot be recorded without changing them. "
                "Set TORCHDYNAMO_DISABLE=1 to compare the uncompiled runs."
            )
        return compile_it(*args, **kwargs)

    def distributed(*_: Any, **__: Any) -> None:
        session.decline("uses distributed training, and twinrun records one process only. Run it on a single device.")

    for owner, name in (
        (torch.distributed, "init_process_group"),
        (torch.multiprocessing, "spawn"),
        (torch.multiprocessing, "start_processes"),
    ):
        if hasattr(owner, name):
            _around(owner, name)(distributed)
