"""Gather all that is wrong with a table's columns, so that one try shows it all."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from twinrun.errors import TwinrunError, list_setting
from twinrun.settings import DataSettings

_MOST_SHOWN = 30


class StrayCells(TwinrunError):
    """Cells that data.missing could name. The message gives only the cause, as one setting mends all such columns."""

    def __init__(self, cause: str, texts: Sequence[str] = ()) -> None:
        super().__init__(cause)
        self.texts = texts


class DoubtfulCells(StrayCells):
    """The same for cells that could as well be real values."""


@dataclass
class Refusals:
    table: str
    settings: DataSettings
    errors: list[TwinrunError] = field(default_factory=list)

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Leave the block at a TwinrunError, and keep the error for later."""
        try:
            yield
        except TwinrunError as error:
            self.errors.append(error)

    def raise_any(self) -> None:
        causes = list(dict.fromkeys(map(str, self.errors)))
        if len(causes) == 1:
            raise TwinrunError(" ".join([*causes, *self._advice()]))
        if causes:
            lines = [f"- {cause}" for cause in causes[:_MOST_SHOWN]]
            if len(causes) > _MOST_SHOWN:
                lines.append(f"- And {len(causes) - _MOST_SHOWN:,} more.")
            raise TwinrunError("\n".join([f"{self.table} has {len(causes):,} problems:", *lines, *self._advice()]))

    def _advice(self) -> list[str]:
        stray = self._texts(StrayCells)
        doubtful = self._texts(DoubtfulCells)
        if not stray:
            return []
        them = "them" if len(stray) > 1 else "it"
        missing = list_setting("data.missing", *self.settings.missing, *stray)
        real = list_setting("data.not_missing", *self.settings.not_missing, *doubtful)
        if doubtful == stray:
            return [f"Take {them} as missing with {missing}, or as real with {real}."]
        advice = [
            f"Mend {them}, or take {them} as missing with {missing}. "
            "When training, data.categorical or data.ignore can also name the column."
        ]
        if doubtful:
            advice.append(f"Move what is real from that list to {real}.")
        return advice

    def _texts(self, kind: type[StrayCells]) -> list[str]:
        return list(dict.fromkeys(text for error in self.errors if isinstance(error, kind) for text in error.texts))
