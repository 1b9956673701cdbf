"""What a model is given, which mode it is in, and where its parameters were made."""

from time import perf_counter
from typing import Any

import torch
from torch import Tensor, nn

from twinrun.trace.recording.graph import Forward, tensors_in
from twinrun.trace.recording.hooks.patching import around
from twinrun.trace.recording.recorder import Recorder
from twinrun.trace.recording.shortcuts import Shortcut
from twinrun.trace.recording.watcher import Watcher
from twinrun.trace.records import DROPOUT

# In evaluation these take a fused path, but only if no function mode is active.
_FUSED = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)


class _Calls:
    """Stands in for Module.__call__. Global hooks would put every module on torch's slow path."""

    def __init__(self, recorder: Recorder, watcher: Watcher) -> None:
        self.recorder, self.watcher, self.graph = recorder, watcher, recorder.graph
        self.original = nn.Module.__call__

    def call(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.watcher.training is not None:
            return self._follow(module, args, kwargs)
        if not (module._parameters or module._modules) or not self._is_model(module):
            return self.original(module, *args, **kwargs)
        left, recorder = self.watcher.leave(), self.recorder
        try:
            recorder.echo.hand_over(self.watcher)
            if recorder.echo.expects(module, args, kwargs):
                started = perf_counter()
                result = self._unwatched(module, args, kwargs)
                recorder.echo.begin(args[0], result, started)
                return result
            arguments = tensors_in((args, kwargs))
            only_data = self._enter(arguments) and torch.is_grad_enabled()
            if only_data and (shortcut := recorder.shortcuts.find(module, arguments)):
                return self._take(shortcut, module, args, kwargs)
            self.watcher.come_back(left)
            left, before = False, (recorder.changes, recorder.randomness.plain_draws)
            result = self._follow(module, args, kwargs)
            undisturbed = before == (recorder.changes, recorder.randomness.plain_draws)
            if recorder.shortcuts.learning and only_data and undisturbed and (node := self.graph.nodes.get(result)):
                recorder.shortcuts.learn(module, arguments, node)
            return result
        finally:
            self.watcher.come_back(left)
            self.graph.arguments.clear()

    def _is_model(self, module: nn.Module) -> bool:
        """A module without parameters may be a transform or a loss."""
        return module in self.recorder.shortcuts or next(module.parameters(), None) is not None

    def _enter(self, arguments: list[Tensor]) -> bool:
        """What a model is given is the data, and all that it does to it is the model's. Return whether all was data."""
        recorder, graph = self.recorder, self.graph
        if recorder.may_have_updated:
            recorder.settle()
        leaves = [tensor for tensor in arguments if tensor.is_leaf and graph.nodes.get(tensor) is None]
        given = [t for t in leaves if type(t) is not nn.Parameter and not recorder.rules.is_optimized(t)]
        forward = Forward(given[0], recorder.sites.here(), perf_counter()) if given else None
        for tensor in given:
            graph.arguments[id(tensor)] = node = graph.data(tensor)
            node.forward = forward
        return len(given) == len(arguments) > 0

    def _follow(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        watcher = self.watcher
        outer, watcher.training = watcher.training, module.training
        try:
            if not (isinstance(module, torch.jit.ScriptModule) or _may_fuse(module)):
                return self.original(module, *args, **kwargs)
            with watcher.away():
                result = self.original(module, *args, **kwargs)
                operands = tensors_in((args, kwargs, list(module.parameters())))
                watcher.attach(watcher.node_for(type(module), operands, {}), result)
            return result
        finally:
            watcher.training = outer

    def _take(self, shortcut: Shortcut, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        node = shortcut.node_for(list(self.graph.arguments.values()))
        assert node.forward is not None
        for mode in shortcut.active_modes:
            self.recorder.evaluations.ran_in_training_mode(node.forward, mode)
            if mode.layer == DROPOUT and not node.draw:
                on_gpu = node.forward.data.is_cuda
                node.draw, node.fresh = (
                    self.recorder.randomness.draw("dropout", mode.site or node.forward.site, None, on_gpu),
                    True,
                )
        result = self._unwatched(module, args, kwargs)
        self.watcher.attach(node, result)
        return result

    def _unwatched(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        self.watcher.paused = True
        try:
            return self.original(module, *args, **kwargs)
        finally:
            self.watcher.paused = False


def watch_modules(recorder: Recorder, watcher: Watcher) -> None:
    calls = _Calls(recorder, watcher)
    original = calls.original

    def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return original(module, *args, **kwargs) if watcher.paused else calls.call(module, args, kwargs)

    nn.Module.__call__ = call  # type: ignore[method-assign]

    def note_parameter(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        recorder.weights.sites.set(parameter, recorder.sites.here())

    nn.modules.module.register_module_parameter_registration_hook(note_parameter)

    @around(nn.Module, "load_state_dict")
    def load_state_dict(load: Any, *args: Any, **kwargs: Any) -> Any:
        with watcher.away():
            recorder.settle()
        return load(*args, **kwargs)


def _may_fuse(module: nn.Module) -> bool:
    if module.training or not isinstance(module, _FUSED):
        return False
    return not (torch.is_grad_enabled() and any(parameter.requires_grad for parameter in module.parameters()))
