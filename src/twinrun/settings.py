"""Validated settings: the only form of configuration that the rest of twinrun sees."""

import codecs
from collections.abc import Mapping
from dataclasses import field
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, StrictBool, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from twinrun.errors import TwinrunError
from twinrun.files import plain

_CHECKED = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
Count = Annotated[int, Field(strict=True, ge=1)]
Fraction = Annotated[float, Field(strict=True, ge=0, lt=1)]
DateOrder = Literal["day_first", "month_first", "year_first"]
Task = Literal["regression", "classification"]
MAX_SEED = 2**32 - 1  # NumPy's limit
# The data settings that say how a file is written, and so apply to `predict` as well.
FILE_SETTINGS = (
    *("encoding", "delimiter", "header", "sheet", "decimal", "date_order"),
    *("missing", "bad_lines", "max_cells", "max_categories"),
)


@dataclass(frozen=True, config=_CHECKED)
class DataSettings:
    name: Literal["iris", "table"] = "iris"
    shuffle: bool = True
    batch_size: Count = 5
    drop_last: bool = False
    num_workers: Annotated[int, Field(strict=True, ge=0)] = 0
    loader: Literal["dataloader", "slices"] = "dataloader"
    passes_per_epoch: Count = 1
    train_size: Annotated[float, Field(gt=0, lt=1)] = 0.8

    # The rest is for data=table; conf/data/table.yaml explains it.
    path: str | None = None
    target: str | None = None
    task: Literal["auto"] | Task = "auto"
    ignore: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    encoding: str = "auto"
    delimiter: str = "auto"
    header: Literal["auto"] | StrictBool | Count = "auto"
    sheet: str = "auto"
    decimal: Literal["auto", "point", "comma"] = "auto"
    date_order: Literal["auto"] | DateOrder = "auto"
    missing: tuple[str, ...] = ()
    bad_lines: Literal["error", "skip", "pad"] = "error"
    max_cells: Count = 200_000_000
    max_categories: Count = 1000

    def __post_init__(self) -> None:
        if self.loader == "slices" and self.num_workers:
            raise TwinrunError("data.loader=slices has no workers. Use data.loader=dataloader or data.num_workers=0.")
        if self.name == "iris" and (self.path or self.target):
            raise TwinrunError("data.path and data.target belong to your own table. Add data=table.")
        if self.name == "table" and not self.path:
            raise TwinrunError("data=table needs a file. Add data.path=FILE and data.target=COLUMN.")
        if len(self.delimiter) != 1 and self.delimiter not in ("auto", "tab", "space"):
            raise TwinrunError(f"data.delimiter={self.delimiter} is not possible. Give one character, tab or space.")
        try:
            codecs.lookup("utf-8" if self.encoding == "auto" else self.encoding)
        except LookupError:
            raise TwinrunError(f"data.encoding={self.encoding} is unknown. Try utf-8 or cp1252.") from None

    def updates_per_pass(self, rows: int) -> int:
        return rows // self.batch_size if self.drop_last else -(-rows // self.batch_size)


@dataclass(frozen=True, config=_CHECKED)
class ModelSettings:
    hidden: tuple[Count, ...] = (10, 20, 8)
    activation: Literal["leaky_relu", "relu", "tanh"] = "leaky_relu"
    dropout: Fraction = 0.0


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


@dataclass(frozen=True, config=_CHECKED)
class Settings:
    seed: Annotated[int, Field(strict=True, ge=0, le=MAX_SEED)] = 12345
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)

    @staticmethod
    def parse(tree: Mapping[Any, Any]) -> "Settings":
        try:
            return TypeAdapter(Settings).validate_python(tree)
        except ValidationError as error:
            raise TwinrunError(_explain(error)) from None

    def flat(self) -> dict[str, Any]:
        """Return every setting under its dotted key."""
        tree = plain(self)
        seed = tree.pop("seed")
        return {"seed": seed} | {f"{group}.{key}": tree[group][key] for group in tree for key in tree[group]}

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        tree = plain(self)
        for key, value in changes.items():
            group, _, name = key.rpartition(".")
            (tree[group] if group else tree)[name] = value
        return Settings.parse(tree)

    def differences(self, other: "Settings") -> dict[str, tuple[Any, Any]]:
        theirs = other.flat()
        return {key: (value, theirs[key]) for key, value in self.flat().items() if value != theirs[key]}

    def updates_per_epoch(self, train_rows: int) -> int:
        per_device = -(-train_rows // self.trainer.devices)
        return self.data.passes_per_epoch * self.data.updates_per_pass(per_device)

    def updates(self, train_rows: int) -> int:
        planned = self.trainer.max_epochs * self.updates_per_epoch(train_rows)
        return min(planned, self.trainer.max_steps or planned)


def spell(value: object) -> str:
    """Write a setting's value as it is typed on the command line."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)


def _explain(error: ValidationError) -> str:
    problems = error.errors()
    place = problems[0]["loc"][:2]
    key = ".".join(map(str, place))
    if problems[0]["type"] == "unexpected_keyword_argument":
        return f"There is no setting {key}. Remove it; `twinrun train --cfg job` lists the settings."
    wanted = [problem["msg"].removeprefix("Input should be ") for problem in problems if problem["loc"][:2] == place]
    advice = " or ".join(dict.fromkeys(wanted)).replace("a valid tuple", "a list, such as [a,b]")
    return f"{key}={spell(problems[0]['input'])} is not possible. It must be {advice}."
