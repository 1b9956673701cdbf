"""What a model is given, which mode it is in, and where its parameters were made."""

from time import perf_counter
from typing import Any

import torch
from torch import nn

from twinrun.trace.recording.graph import Forward, tensors_in
from twinrun.trace.recording.hooks.patching import around
from twinrun.trace.recording.recorder import Recorder
from twinrun.trace.recording.watcher import Watcher

# In evaluation these take a fused path, but only if no function mode is active.
_FUSED = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)


def watch_modules(recorder: Recorder, watcher: Watcher) -> None:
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
                        watcher.node_for(type(module), tensors_in((args, kwargs, [*module.parameters()])), {}), result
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

    @around(nn.Module, "load_state_dict")
    def load_state_dict(load: Any, *args: Any, **kwargs: Any) -> Any:
        with watcher.away():
            recorder.settle()
        return load(*args, **kwargs)


def _may_fuse(module: nn.Module) -> bool:
    return isinstance(module, _FUSED) and not (
        torch.is_grad_enabled() and any(p.requires_grad for p in module.parameters())
    )
