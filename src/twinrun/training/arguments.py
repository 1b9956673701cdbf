"""Prepare the arguments that the Python functions train, sweep, compare and tune have in common."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from twinrun.common.arguments import StrPath, as_texts
from twinrun.errors import TwinrunError

if TYPE_CHECKING:
    from pandas import DataFrame

    from twinrun.training.config.app import App


def hydra_app(config_dir: StrPath | None, config_name: str) -> App:
    from twinrun.training.config.app import App

    return App(None if config_dir is None else Path(config_dir), config_name)


@contextmanager
def table_overrides(frame: DataFrame | None, overrides: Sequence[str]) -> Iterator[list[str]]:
    """Yield the overrides. With a DataFrame, they also point to a temporary file that holds it."""
    texts = as_texts(overrides)
    if frame is None:
        yield texts
        return
    from pandas import DataFrame

    from twinrun.tables.frames import store_frame
    from twinrun.tables.sources import STORED_FRAME
    from twinrun.training.config.overrides import key_of, literal

    if not isinstance(frame, DataFrame):
        raise TwinrunError(f"data takes a DataFrame, not a {type(frame).__name__}. For a file, give data.path=FILE.")
    keys = set(map(key_of, texts))
    if "data.path" in keys:
        raise TwinrunError("There are two tables: the DataFrame and data.path. Remove one.")
    with tempfile.TemporaryDirectory() as folder:
        store_frame(frame, path := Path(folder, STORED_FRAME))
        yield [*["data=table"] * ("data" not in keys), f"data.path={literal(str(path))}", *texts]


@contextmanager
def single_precision() -> Iterator[None]:
    """Make float32 torch's default type for the block. If torch is not imported yet, it already is the default."""
    torch = sys.modules.get("torch")
    if torch is None:
        yield
        return
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
