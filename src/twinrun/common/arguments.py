"""Check the paths and settings that the public functions are given."""

import os
from collections.abc import Sequence

from twinrun.errors import TwinrunError

StrPath = str | os.PathLike[str]


def as_texts(arguments: Sequence[StrPath]) -> list[str]:
    for argument in arguments:
        if not isinstance(argument, str | os.PathLike):
            raise TwinrunError(
                f'A {type(argument).__name__} is no path or setting. Give each setting as one string, as in "seed=1", '
                "and a DataFrame as data=frame."
            )
    return [os.fspath(argument) for argument in arguments]
