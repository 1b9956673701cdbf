"""Build what the settings name: the built-in choices, and any `_target_` through Hydra's `instantiate`."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from hydra.utils import instantiate
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from twinrun.errors import TwinrunError, shortage, suggest_key
from twinrun.settings import Component, Settings
from twinrun.training.model import build_mlp, build_update_rule
from twinrun.training.trust import named_code
from twinrun.training.workdir import working_folder


def build_network(inputs: int, outputs: int, settings: Settings) -> nn.Module:
    if not isinstance(settings.model, dict):
        return build_mlp(inputs, outputs, settings.model)
    network: nn.Module = build("model", settings.model, nn.Module, inputs=inputs, outputs=outputs)
    return network


def build_optimizer(weights: Iterable[Tensor], settings: Settings) -> Optimizer:
    if not isinstance(settings.optimizer, dict):
        return build_update_rule(weights, settings.optimizer)
    optimizer: Optimizer = build("optimizer", settings.optimizer, Optimizer, weights)
    return optimizer


def build_scheduler(optimizer: Optimizer, component: Component) -> tuple[LRScheduler, Any]:
    """Return the scheduler and its `interval`, which is Lightning's setting and no argument of its own."""
    arguments = {key: value for key, value in component.items() if key != "interval"}
    if (interval := component.get("interval", "epoch")) not in ("epoch", "step"):
        raise TwinrunError(f"scheduler.interval={interval} is not possible. It must be epoch or step.")
    return build("scheduler", arguments, LRScheduler, optimizer), interval


def build(key: str, component: Component, kind: type, /, *arguments: Any, **keywords: Any) -> Any:
    """Call the component that stands under `key` in the settings, and check that the result is a `kind`."""
    if taken := keywords.keys() & component.keys():
        raise TwinrunError(f"twinrun sets {key}.{min(taken)} itself. Remove it.")
    make = factory(key, component)
    with as_bad_input(f"Calling {component['_target_']}", key):
        made = make(*arguments, **keywords)
    if not isinstance(made, kind):
        raise TwinrunError(
            f"{key}._target_={component['_target_']} makes a {type(made).__name__}, which is no "
            f"{kind.__module__}.{kind.__name__}. Name another class."
        )
    return made


def factory(key: str, component: Component) -> "partial[Any]":
    """Import a component's class, and check that it takes the component's arguments."""
    make: partial[Any] = instantiated(key, component | {"_partial_": True})
    check_keywords(key, make.func, make.keywords, str(component["_target_"]))
    return make


def instantiated(key: str, node: Component) -> Any:
    """Return a node with every `_target_` in it called. As with `python -m`, the working folder is importable."""
    if named_code(node) and (home := str(working_folder())) not in sys.path:
        sys.path.insert(0, home)
    with as_bad_input(f"Loading {node.get('_target_', 'a _target_')}", key):
        return instantiate(node, _convert_="all")


def check_keywords(key: str, function: Callable[..., Any], keywords: Mapping[str, Any], name: str) -> None:
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for keyword, value in keywords.items():
        if keyword in parameters:
            if parameters[keyword].annotation in (int, float, "int", "float") and isinstance(value, str):
                raise TwinrunError(f"{key}.{keyword}={value} is not possible. It must be a number.")
        elif not takes_any:
            advice = suggest_key(f"{key}.{keyword}", (f"{key}.{own}" for own in parameters))
            raise TwinrunError(f"There is no setting {key}.{keyword}, as {name} has no such argument. {advice}")


@contextmanager
def as_bad_input(action: str, key: str) -> Iterator[None]:
    """Turn an error in the user's own code into a TwinrunError that gives its root cause and the setting `key`."""
    try:
        yield
    except TwinrunError:
        raise
    except Exception as error:
        if message := shortage(error):
            raise TwinrunError(message) from error
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = " ".join(str(cause).split()).rstrip(".")
        raise TwinrunError(f"{action} failed with {type(cause).__name__}: {reason}. Check {key}.") from error
