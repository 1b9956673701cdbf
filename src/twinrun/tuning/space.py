"""The settings that `twinrun tune` searches: from overrides to axes, and from a point on them to Settings."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override
from omegaconf import DictConfig, OmegaConf, read_write

from twinrun.errors import TwinrunError
from twinrun.settings import ENCODING_SETTINGS, ModelSettings, OptimizerSettings, Settings
from twinrun.tables.table import Table
from twinrun.training.config.app import App
from twinrun.training.config.compose import COMMAND_KEYS, Composer, as_job, settings_from
from twinrun.training.config.overrides import key_of, quote_values
from twinrun.training.config.sweep_plan import first_values

TEST_SIZE = 0.2
MOST_CHOICES = 100
Point = dict[str, str | int | float]  # by key: a number from an interval, or a choice as it is typed
# A recipe is: hidden, activation, dropout, batch size, times the usual epochs, rate, decay, bins, frequencies and
# scale_inputs. A task's general recipe is tried first, and is what an estimator trains without a search.
_GENERAL_RECIPES = {
    "regression": ("[64,64]", "relu", 0.0, 64, 1, 0.01, 0.1, 12, 3, True),
    "classification": ("[64,64]", "relu", 0.1, 64, 1, 0.01, 0.6, 12, 3, True),
}
_OTHER_RECIPES = (
    ("[64,64,64]", "relu", 0.0, 64, 2, 0.01, 0.1, 0, 0, False),
    ("[64,64]", "relu", 0.1, 64, 1, 0.01, 0.5, 12, 0, False),
    ("[64,64]", "relu", 0.0, 64, 1, 0.02, 0.05, 4, 5, True),
    ("[64,64]", "relu", 0.1, 64, 2, 0.01, 0.05, 0, 3, True),
    ("[64,64]", "relu", 0.0, 64, 1, 0.01, 0.1, 32, 0, True),
    ("[64,64]", "tanh", 0.0, 32, 2, 0.015, 0.1, 0, 0, False),
    ("[64,64]", "relu", 0.25, 64, 0.5, 0.005, 0.3, 4, 0, False),
)
_MOST_INPUTS = 1000  # for a recipe to be tried early: bins and frequencies make a wide table slow


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    whole: bool
    log: bool


Axis = Interval | tuple[str, ...]


class Space:
    """What a search varies. Its axes are the overrides with several values, or the default axes if there are none.

    Args:
        epochs: Replaces the starting settings' `trainer.max_epochs`, where those would take too long.
        table: Replaces `data.path`, so that a stored search reads the same file from any folder.
        without: Default axes to leave out.
    """

    def __init__(
        self,
        app: App,
        overrides: Sequence[str],
        epochs: int | None = None,
        table: str | None = None,
        without: Sequence[str] = (),
    ) -> None:
        for key in map(key_of, overrides):
            if key in (*COMMAND_KEYS, "launcher") or key.startswith(("hydra", "logger")):
                raise TwinrunError(f"tune takes no {key}. It has the flags --out, --resume, --trust and --launcher.")
        self.app, self.overrides, self._table = app, list(overrides), table
        self._composer = Composer(app)
        self._configs: dict[tuple[str, ...], DictConfig] = {}
        parsed = self._composer.parse([quote_values(text, sweep=True) for text in overrides])
        self._fixed = {
            key_of(text): text for text, o in zip(overrides, parsed, strict=True) if not o.is_sweep_override()
        }
        swept = [override for override in parsed if override.is_sweep_override()]
        # A key that the command adds with + has no default, so it starts at its first value.
        self._fixed |= {
            o.key_or_group: f"{o.get_key_element()}={_samples(_axis(o, None))[0]}" for o in swept if o.is_add()
        }
        self._prefixes = {override.key_or_group: override.get_key_element() for override in swept}
        config = self._compose({})
        self._groups = set(config.hydra.runtime.choices)

        typed = set(map(key_of, overrides))
        if "data.test_size" not in typed and not OmegaConf.select(config, "data.test_size"):
            self._fixed["data.test_size"] = f"data.test_size={TEST_SIZE}"
        if epochs:
            self._fixed["trainer.max_epochs"] = f"trainer.max_epochs={epochs}"
        self.start = self.settings({})

        self._is_default, defaults = not swept, _default_axes(self.start, {*typed, *without})
        # A user's own config may lack a setting, which Hydra then refuses to override.
        known = {*self._groups, *(key for key in defaults if OmegaConf.select(config, key) is not None)}
        axes = swept or self._composer.parse([f"{key}={values}" for key, values in defaults.items() if key in known])
        flat = self.start.flat()
        self.axes = {override.key_or_group: _axis(override, flat.get(override.key_or_group)) for override in axes}

    def recipes(self, table: Table) -> list[Point]:
        """Return the points of the default space to try first, in order. A space of the user's own has none."""
        room = min(_MOST_INPUTS, self.start.data.max_cells // table.rows)

        def inputs(point: Point) -> int:
            encoding = {key: int(point[key]) for name in ENCODING_SETTINGS if (key := f"data.{name}") in point}
            return max(table.encoded_as(self.start.changed(encoding).data).width, room)

        return sorted(_recipes(self.axes, table), key=inputs) if self._is_default else []

    def settings(self, point: Point) -> Settings:
        """Return a point's Settings. Composing is slow, so a config is reused for each choice of config groups."""
        choices = {key: value for key, value in point.items() if key in self._groups}
        identity = (*self._spell(choices).values(), *point)
        if identity not in self._configs:
            self._configs[identity] = self._compose(point)
        config = self._configs[identity]
        for key, value in self.values(point).items():
            if key not in choices:
                OmegaConf.update(config, key, value, merge=False)
        with read_write(config.hydra), as_job(config):  # which would leave it read-only
            settings = settings_from(config)
        return settings.changed({"data.path": self._table}) if self._table else settings

    def values(self, point: Point) -> dict[str, Any]:
        """Return the point with its choices parsed, as JSON shows them."""
        return {
            override.key_or_group: override.value() for override in self._composer.parse([*self._spell(point).values()])
        }

    def shortened(self, point: Point, factor: float) -> Point:
        """Divide its epochs by `factor`, as far as the space allows."""
        if not isinstance(axis := self.axes.get("trainer.max_epochs"), Interval):
            return point
        return point | {"trainer.max_epochs": _within(int(int(point["trainer.max_epochs"]) / factor), axis)}

    def samples(self) -> Iterator[Settings]:
        """Yield settings for each choice of each axis, and for both ends of each interval."""
        first = {key: _samples(axis)[0] for key, axis in self.axes.items()}
        for key, axis in self.axes.items():
            for value in _samples(axis):
                yield self.settings(first | {key: value})

    def command(self, point: Point) -> str:
        table = {"data.path": f"data.path={self.start.data.path}"} if self.start.data.path else {}
        flags = [f"--config-dir={self.app.config_dir}"] if self.app.config_dir else []
        flags += [f"--config-name={self.app.config_name}"] if self.app.config_name != "config" else []
        return shlex.join(["twinrun", "train", *flags, *(self._fixed | table | self._spell(point)).values()])

    def _spell(self, point: Mapping[str, object]) -> dict[str, str]:
        return {key: f"{self._prefixes.get(key, key)}={value}" for key, value in point.items()}

    def _compose(self, point: Point) -> DictConfig:
        return self._composer.compose(
            [quote_values(text, sweep=False) for text in (self._fixed | self._spell(point)).values()]
        )


def _default_axes(start: Settings, typed: set[str]) -> dict[str, str]:
    """Return the default axes that apply to these settings, less any that the user has fixed."""
    epochs = start.trainer.max_epochs
    axes = {
        "data.batch_size": "16,32,64,128,256",
        "trainer.max_epochs": f"interval({max(epochs // 10, 1)},{epochs * 6})",
        "scheduler": "none,cosine",
        "optimizer.lr": "interval(0.001,0.03)",
    }
    if start.data.name == "table":
        axes |= {"data.bins": "0,4,12,32", "data.frequencies": "0,3,5"}
    if isinstance(start.optimizer, OptimizerSettings):
        free = start.optimizer.name == "adam" and not typed & {"optimizer", "optimizer.name", "optimizer.weight_decay"}
        if free or start.optimizer.name == "adamw":
            axes |= {"optimizer.name": "choice(adamw)", "optimizer.weight_decay": "interval(0.003,1.0)"}
        else:  # this decay is added to the gradient, where far less of it has the same effect
            axes["optimizer.weight_decay"] = "interval(0.000001,0.01)"
    if isinstance(start.model, ModelSettings):
        axes["model.hidden"] = "[64],[256],[32,32],[64,64],[128,128],[64,64,64],[128,128,128]"
        axes["model.activation"] = "relu,tanh"
        if start.trainer.accelerator == "cpu":  # on a GPU, these would need the lightning engine
            axes["model.dropout"] = "0.0,0.1,0.25"
            if isinstance(start.optimizer, OptimizerSettings) and start.optimizer.name != "sgd":  # its rate suits Adam
                axes["model.scale_inputs"] = "false,true"
    if "scheduler" not in typed and start.scheduler:  # an experiment has chosen it
        del axes["scheduler"]
    return {key: values for key, values in axes.items() if not _is_set(key, typed)}


def _recipes(axes: Mapping[str, Axis], table: Table) -> Iterator[Point]:
    epochs = 2000 / table.rows**0.5  # 100 for 400 rows, and 10 for 40,000
    recipes = (_GENERAL_RECIPES[table.task], *_OTHER_RECIPES)
    for hidden, activation, dropout, batch_size, length, rate, decay, bins, frequencies, scale_inputs in recipes:
        recipe: Point = {
            "model.hidden": hidden,
            "model.activation": activation,
            "model.dropout": str(dropout),
            "data.batch_size": str(batch_size),
            "data.bins": str(bins),
            "data.frequencies": str(frequencies),
            "model.scale_inputs": str(scale_inputs),
            "trainer.max_epochs": round(length * epochs),
            "scheduler": "cosine",
            "optimizer.name": "adamw",
            "optimizer.lr": rate,
            "optimizer.weight_decay": decay,
        }
        yield {key: _within(recipe[key], axis) for key, axis in axes.items()}


def _within(value: Any, axis: Axis) -> Any:
    return min(max(value, axis.low), axis.high) if isinstance(axis, Interval) else value


def _is_set(key: str, typed: set[str]) -> bool:
    return any(own == key or own.startswith(f"{key}.") for own in typed)


def _axis(override: Override, starting_value: object) -> Axis:
    if isinstance(sweep := override.value(), IntervalSweep):
        low, high = sweep.start, sweep.end
        assert low is not None and high is not None
        if not low < high or ("log" in sweep.tags and low <= 0):
            raise TwinrunError(f"{override.input_line} is not possible. Give the lower end first, and above 0 for log.")
        # Hydra makes floats of both ends, unless the interval is within int().
        typed_whole = "." not in str(override.input_line).partition("=")[2] and low % 1 == high % 1 == 0
        whole = isinstance(low, int) or (typed_whole and not isinstance(starting_value, float))
        log = "log" in sweep.tags or 0 < 10 * low <= high
        return Interval(int(low), int(high), True, log) if whole else Interval(low, high, False, log)
    choices = tuple(dict.fromkeys(first_values(override, MOST_CHOICES + 1)))
    if not 0 < len(choices) <= MOST_CHOICES:
        raise TwinrunError(
            f"{override.input_line} must have 1 to {MOST_CHOICES} values. For more, use interval(LOW,HIGH)."
        )
    return choices


def _samples(axis: Axis) -> Sequence[str | int | float]:
    return (axis.low, axis.high) if isinstance(axis, Interval) else axis
