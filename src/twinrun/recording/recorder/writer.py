"""Write one process's records as it runs, so that the recorder's memory stays flat."""

import json
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

from twinrun.recording.records import fields_of

ROW_BYTES = 12  # three float32: two sketches of a row's input, and one of its target
_MOST_WAITING = 4096


class Writer:
    """It keeps no file open, so that a forked child has no buffer to flush a second time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._records: list[Any] = []
        self._sketches = bytearray()
        self._encode = json.JSONEncoder(separators=(",", ":"), default=fields_of).encode
        self._counts: Counter[type] = Counter()
        self._offsets: dict[tuple[int, int, int], int] = {}
        self._rows_written = 0
        self.failure: OSError | None = None  # the script must never meet it. The session ends the run instead

    def write(self, record: Any) -> int:
        """Return the record's number among those of its kind."""
        kind = type(record)
        self._records.append(record)
        self._counts[kind] += 1
        if len(self._records) > _MOST_WAITING:
            self.flush()
        return self._counts[kind] - 1

    def write_rows(self, sketches: bytes) -> int:
        """Return where the rows stand in rows.f32. A batch that comes again is stored once."""
        key = (len(sketches), zlib.crc32(sketches), hash(sketches))
        if key not in self._offsets:
            if len(self._offsets) > _MOST_WAITING:
                self._offsets.clear()
            self._offsets[key] = self._rows_written
            self._rows_written += len(sketches) // ROW_BYTES
            self._sketches += sketches
        return self._offsets[key]

    def path(self, name: str) -> Path:
        self.folder.mkdir(exist_ok=True)
        return self.folder / name

    def append(self, name: str, data: bytes | bytearray) -> None:
        try:
            with self.path(name).open("ab") as file:
                file.write(data)
        except OSError as error:
            self.failure = error

    def flush(self) -> None:
        records, sketches, self._records, self._sketches = self._records, self._sketches, [], bytearray()
        lines = [f'{{"{type(record).__name__}":{self._encode(fields_of(record))}}}\n' for record in records]
        self.append("rows.f32", sketches)
        self.append("events.jsonl", "".join(lines).encode())
