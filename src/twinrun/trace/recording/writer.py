"""Write a trace as the script runs, so that the recorder's memory stays flat."""

import dataclasses
import json
import zlib
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

ROW_BYTES = 12  # three float32: two sketches of a row's input, and one of its target


class Writer:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.open = True  # a forked child turns this off
        self._events = (folder / "events.jsonl").open("wb", buffering=0)
        self._rows = (folder / "rows.f32").open("wb", buffering=0)
        # Our own buffers: a forked DataLoader worker would flush a file object's a second time.
        self._records: list[Any] = []
        self._sketches = bytearray()
        self._encode = json.JSONEncoder(separators=(",", ":"), default=fields_of).encode
        self._counts: Counter[type] = Counter()
        self._offsets: dict[tuple[int, int, int], int] = {}
        self._rows_written = 0

    def write(self, record: Any) -> int:
        """Return the record's number among those of its kind."""
        kind = type(record)
        if self.open:
            self._records.append(record)
        self._counts[kind] += 1
        return self._counts[kind] - 1

    def write_rows(self, sketches: bytes) -> int:
        """Return where the rows stand in rows.f32. A batch that comes again is stored once."""
        key = (len(sketches), zlib.crc32(sketches), hash(sketches))
        if key not in self._offsets:
            if len(self._offsets) > 4096:
                self._offsets.clear()
            self._offsets[key] = self._rows_written
            self._rows_written += len(sketches) // ROW_BYTES
            self._sketches += sketches
        return self._offsets[key]

    def flush(self) -> None:
        if self.open:
            lines = [f'{{"{type(record).__name__}":{self._encode(fields_of(record))}}}\n' for record in self._records]
            self._rows.write(self._sketches)
            self._events.write("".join(lines).encode())
        self._sketches.clear()
        self._records.clear()


def fields_of(record: Any) -> dict[str, Any]:
    defaults = _defaults(record.__class__)
    return {name: value for name, value in vars(record).items() if name not in defaults or value != defaults[name]}


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in dataclasses.fields(kind)
        if field.default is not dataclasses.MISSING or callable(field.default_factory)
    }
