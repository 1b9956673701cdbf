"""Validated settings: the only form of configuration that the rest of twinrun sees."""

import codecs
import json
from collections.abc import Iterable, Mapping
from dataclasses import field, fields
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    StrictBool,
    Tag,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic.dataclasses import dataclass

from twinrun.common import trees
from twinrun.common.files import plain
from twinrun.errors import TwinrunError, suggest_key

_CHECKED = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
Count = Annotated[int, Field(strict=True, ge=1)]
Fraction = Annotated[float, Field(strict=True, ge=0, lt=1)]
DateOrder = Literal["day_first", "month_first", "year_first"]
Task = Literal["regression", "classification"]
Component = dict[str, JsonValue]  # for Hydra's `instantiate`: a `_target_` and its arguments
TENSORBOARD: Component = {"_target_": "lightning.pytorch.loggers.TensorBoardLogger"}
MAX_SEED = 2**32 - 1  # NumPy's limit
# The data settings that say how a file is written, and so apply to `predict` as well.
FILE_SETTINGS = (
    *("encoding", "delimiter", "header", "sheet", "decimal", "date_order"),
    *("missing", "bad_lines", "totals", "max_cells", "max_categories"),
)
ENCODING_SETTINGS = ("bins", "frequencies")  # they change a table's inputs, but not how it is read or split
INPUT_SCALE_RATE = 10.0  # with Adam, the factors of model.scale_inputs move this many times as fast as the weights


@dataclass(frozen=True, config=_CHECKED)
class DataSettings:
    name: Literal["iris", "table"] = "iris"
    shuffle: bool = True
    batch_size: Count = 5
    drop_last: bool = False
    num_workers: Annotated[int, Field(strict=True, ge=0)] = 0
    loader: Literal["dataloader", "slices"] = "dataloader"
    passes_per_epoch: Count = 1
    train_size: Annotated[float, Field(gt=0, lt=1)] = 0.8  # of the rows that are not test rows
    test_size: Fraction = 0.0  # data=table has 0.2

    # The rest is for data=table; conf/data/table.yaml explains it.
    path: str | None = None
    target: str | None = None
    task: Literal["auto"] | Task = "auto"
    class_weight: Literal["balanced"] | None = None
    group: str | None = None
    order_by: str | None = None
    copies: Literal["together", "anywhere"] = "together"
    ignore: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    bins: Annotated[int, Field(strict=True, ge=0, le=1000)] = 0
    frequencies: Annotated[int, Field(strict=True, ge=0, le=10)] = 0
    encoding: str = "auto"
    delimiter: str = "auto"
    header: Literal["auto"] | StrictBool | Count = "auto"
    sheet: str = "auto"
    decimal: Literal["auto", "point", "comma"] = "auto"
    date_order: Literal["auto"] | DateOrder = "auto"
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    labels: Literal["auto", "exact", "fold"] = "auto"
    bad_lines: Literal["error", "skip", "pad"] = "error"
    totals: Literal["auto", "keep"] = "auto"
    max_cells: Count = 200_000_000
    max_categories: Count = 1000
    rules: Literal[1, 2] = 2

    def __post_init__(self) -> None:
        if self.loader == "slices" and self.num_workers:
            raise TwinrunError("data.loader=slices has no workers. Use data.loader=dataloader or data.num_workers=0.")
        own = [
            key
            for key in ("path", "target", "class_weight", "group", "order_by", *ENCODING_SETTINGS)
            if getattr(self, key)
        ]
        if self.name == "iris" and own:
            raise TwinrunError(f"data.{own[0]} belongs to your own table. Add data=table.")
        if self.name == "table" and not self.path:
            raise TwinrunError("data=table needs a file. Add data.path=FILE and data.target=COLUMN.")
        if len(self.delimiter) != 1 and self.delimiter not in ("auto", "tab", "space"):
            raise TwinrunError(f"data.delimiter={self.delimiter} is not possible. Give one character, tab or space.")
        if both := set(self.missing) & set(self.not_missing):
            raise TwinrunError(f"{min(both)!r} is in both data.missing and data.not_missing. Remove it from one.")
        try:
            codecs.lookup("utf-8" if self.encoding == "auto" else self.encoding)
        except LookupError:
            raise TwinrunError(f"data.encoding={self.encoding} is unknown. Try utf-8 or cp1252.") from None

    @property
    def legacy(self) -> bool:
        """Whether the table is read and split as up to twinrun 0.3, as it must be for what those releases stored."""
        return self.rules == 1

    def updates_per_pass(self, rows: int) -> int:
        return rows // self.batch_size if self.drop_last else -(-rows // self.batch_size)


@dataclass(frozen=True, config=_CHECKED)
class ModelSettings:
    hidden: tuple[Count, ...] = (10, 20, 8)
    activation: Literal["leaky_relu", "relu", "tanh"] = "leaky_relu"
    dropout: Fraction = 0.0
    scale_inputs: StrictBool = False


@dataclass(frozen=True, config=_CHECKED)
class OptimizerSettings:
    name: Literal["adam", "adamw", "sgd"] = "adam"
    lr: Annotated[float, Field(strict=True, gt=0)] = 0.0001
    weight_decay: Annotated[float, Field(strict=True, ge=0)] = 0.0
    momentum: Fraction = 0.0

    def __post_init__(self) -> None:
        if self.momentum and self.name != "sgd":
            raise TwinrunError(f"{self.name} has no optimizer.momentum. Remove it, or use optimizer=sgd.")


@dataclass(frozen=True, config=_CHECKED)
class TrainerSettings:
    max_epochs: Count = 100
    max_steps: Count | None = None
    accelerator: Literal["cpu", "gpu", "auto"] = "cpu"
    devices: Count = 1
    precision: int | str = "32-true"
    gradient_clip_val: Annotated[float, Field(strict=True, ge=0)] | None = None
    accumulate_grad_batches: Count = 1
    fast_dev_run: StrictBool | Annotated[int, Field(strict=True, ge=0)] = False
    # The Trainer's other arguments. In a config or a file, they are keys beside the ones above.
    extra: dict[str, JsonValue] = field(default_factory=dict)

    @property
    def distributed(self) -> bool:
        return self.devices > 1 or self.extra.get("strategy", "auto") != "auto"

    @property
    def gpus(self) -> int:
        """The number of GPUs that the run requires. With accelerator=auto it requires none."""
        return self.devices if self.accelerator == "gpu" else 0

    @model_validator(mode="before")
    @classmethod
    def _gather(cls, tree: Any) -> Any:
        if not isinstance(tree, Mapping):
            return tree
        named = {own.name for own in fields(cls)} - {"extra"}
        extra = {key: value for key, value in tree.items() if key not in named}
        return {key: value for key, value in tree.items() if key in named} | {"extra": extra}

    @model_serializer(mode="wrap")
    def _spread(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        tree: dict[str, Any] = serialize(self)
        extra: dict[str, Any] = tree.pop("extra")
        return tree | extra


def is_component(node: object) -> bool:
    return isinstance(node, Mapping) and "_target_" in node


_BY_TARGET = Discriminator(lambda node: "custom" if is_component(node) else "built-in")
_Custom = Annotated[Component, Tag("custom")]


@dataclass(frozen=True, config=_CHECKED)
class Settings:
    seed: Annotated[int, Field(strict=True, ge=0, le=MAX_SEED)] = 12345
    data: DataSettings = field(default_factory=DataSettings)
    model: Annotated[Annotated[ModelSettings, Tag("built-in")] | _Custom, _BY_TARGET] = field(
        default_factory=ModelSettings
    )
    optimizer: Annotated[Annotated[OptimizerSettings, Tag("built-in")] | _Custom, _BY_TARGET] = field(
        default_factory=OptimizerSettings
    )
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    scheduler: Component | None = None
    callbacks: dict[str, Component] = field(default_factory=dict)
    logger: dict[str, Component] = field(default_factory=lambda: {"tensorboard": TENSORBOARD})

    @field_validator("scheduler", mode="before")
    @classmethod
    def _empty_is_none(cls, node: Any) -> Any:
        return node or None

    @field_validator("callbacks", "logger", mode="before")
    @classmethod
    def _by_name(cls, group: Any) -> Any:
        """Return a group's components by name, less those set to null. A `_target_` at its top is named `custom`."""
        if not isinstance(group, Mapping):
            return group or {}
        named = {name: node for name, node in group.items() if node is not None}
        if "_target_" not in named:
            return named
        others = {name: node for name, node in named.items() if is_component(node)}
        return others | {"custom": {key: value for key, value in named.items() if key not in others}}

    def __post_init__(self) -> None:
        for key, component in self.components().items():
            if not isinstance(component.get("_target_"), str):
                raise TwinrunError(f"{key} does not name its class. Set {key}._target_, as in package.module.Class.")

    def __hash__(self) -> int:
        return hash(json.dumps(plain(self), sort_keys=True))

    @staticmethod
    def parse(tree: Mapping[Any, Any]) -> "Settings":
        try:
            return _SETTINGS.validate_python(tree)
        except ValidationError as error:
            raise TwinrunError(_explain(error)) from None

    @property
    def mlp(self) -> ModelSettings:
        """The built-in model's settings. The caller must know that the model is no custom one."""
        assert isinstance(self.model, ModelSettings)
        return self.model

    @property
    def update_rule(self) -> OptimizerSettings:
        """The built-in optimizer's settings. The caller must know that the optimizer is no custom one."""
        assert isinstance(self.optimizer, OptimizerSettings)
        return self.optimizer

    def components(self) -> dict[str, Component]:
        """Return, by key, what Hydra is to instantiate."""
        single = {"model": self.model, "optimizer": self.optimizer, "scheduler": self.scheduler}
        return (
            {key: node for key, node in single.items() if isinstance(node, dict)}
            | {f"callbacks.{name}": node for name, node in self.callbacks.items()}
            | {f"logger.{name}": node for name, node in self.logger.items()}
        )

    def flat(self) -> dict[str, Any]:
        """Return every setting under its dotted key."""
        return trees.flatten(plain(self))

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        tree = plain(self)
        for key, value in changes.items():
            group, name = trees.locate(tree, key)
            group[name] = value
        return Settings.parse(tree)

    def adopting(self, other: "Settings", keys: Iterable[str]) -> "Settings":
        """Return these settings with the values that `other` has for `keys`. A key that it lacks is removed."""
        tree, other_tree = plain(self), plain(other)
        for key in keys:
            (group, name), (source, _) = trees.locate(tree, key), trees.locate(other_tree, key)
            if name in source:
                group[name] = source[name]
            else:
                del group[name]
        return Settings.parse(tree)

    def differences(self, other: "Settings") -> dict[str, tuple[Any, Any]]:
        return trees.differences(plain(self), plain(other))

    def updates_per_epoch(self, train_rows: int) -> int:
        per_device = -(-train_rows // self.trainer.devices)
        batches = self.data.passes_per_epoch * self.data.updates_per_pass(per_device)
        return -(-batches // self.trainer.accumulate_grad_batches)

    def updates(self, train_rows: int) -> int:
        """Return the updates that are planned. Callbacks and the Trainer's other arguments may cut them short."""
        planned = self.trainer.max_epochs * self.updates_per_epoch(train_rows)
        return min(planned, self.trainer.max_steps or planned)


_SETTINGS = TypeAdapter(Settings)


def as_stored(tree: Any) -> Any:
    """Complete settings that were read from a file. Those of a table that name no data.rules are from before them."""
    data = tree.get("data") if isinstance(tree, Mapping) else None
    if isinstance(data, Mapping) and data.get("name") == "table":
        return {**tree, "data": {"rules": 1, **data}}
    return tree


StoredSettings = Annotated[Settings, BeforeValidator(as_stored)]  # the type of any file's field that holds settings


def spell(value: object) -> str:
    """Write a setting's value as it is typed on the command line."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{spell(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)


def name_of(value: object) -> str:
    """Like `spell`, but write a component as the name of its class."""
    return (
        str(value["_target_"]).rpartition(".")[2] if isinstance(value, dict) and is_component(value) else spell(value)
    )


def _explain(error: ValidationError) -> str:
    problems = error.errors()
    keys = [".".join([str(part) for part in p["loc"] if part not in ("built-in", "custom")][:2]) for p in problems]
    key = keys[0]
    if problems[0]["type"] == "unexpected_keyword_argument":
        return f"There is no setting {key}. {suggest_key(key, [*Settings().flat(), *plain(Settings())])}"
    wanted = [p["msg"].removeprefix("Input should be ") for p, own in zip(problems, keys, strict=True) if own == key]
    advice = " or ".join(dict.fromkeys(wanted)).replace("a valid tuple", "a list, such as [a,b]")
    return f"{key}={spell(problems[0]['input'])} is not possible. It must be {advice}."
