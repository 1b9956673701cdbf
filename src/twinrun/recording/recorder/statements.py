"""Put on the tape what the user's own lines compute outside torch: plain numbers, and NumPy arrays.

Each statement is an operation. Its inputs are the variables and the constants that it names, and its results are the
variables that it sets and the arrays that it changes. A number is linked to its source by its value, so it is followed
through calls, attributes and containers alike. Of several sources with that value, one of the same name comes first.
"""

import linecache
import sys
import traceback
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from types import CodeType, FrameType
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import Parameter

from twinrun.recording.recorder.graph import address
from twinrun.recording.recorder.journal import Guard, Journal
from twinrun.recording.recorder.syntax import Statement, is_number, look_up, statements_of
from twinrun.recording.recorder.tags import Tags
from twinrun.recording.recorder.taping import number_entry
from twinrun.recording.tape import SAMPLE, Entry, Tape, sample_places

_MOST_STATEMENTS = 30_000
_MOST_ITEMS = 1000  # of a list, that are searched for a tensor
_MOST_WHOLE = 2**18  # values of an array
_MOST_BYTES = 2**26  # of arrays that are kept whole


@dataclass
class _Running:
    statement: Statement
    frame: FrameType
    location: str
    inputs: list[int]


class Statements:
    """`on_end` is given the tensors that a statement names, and its location, when it has run."""

    def __init__(self, tape: Tape, journal: Journal, on_end: Callable[[list[Tensor], str], None]) -> None:
        self._tape = tape
        self._journal = journal
        self._locations = journal.locations
        self._on_end = on_end
        self._guard = Guard(journal, "some lines of Python")
        self._running: dict[int, _Running] = {}  # by the id of their frame, the innermost last
        self._numbers: dict[float, int] = {}  # the latest entry with each value
        self._variables: dict[tuple[str, object], int] = {}  # and with each name and value
        self._constants: dict[Statement, list[int]] = {}
        self._arrays: Tags[tuple[int, int]] = Tags()  # an array's entry, and a checksum of its sample
        self._left = 0
        self._room = _MOST_BYTES
        self._indexed = 0
        self._is_users: dict[CodeType, bool] = {}
        self._by_sums: dict[tuple[int, str], int] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        earlier, self._left = sys.gettrace(), _MOST_STATEMENTS
        under_way = [(frame, frame.f_trace) for frame, _ in traceback.walk_stack(sys._getframe())]
        sys.settrace(self._on_call)
        for frame, _ in under_way:
            frame.f_trace = self._tracer_for(frame)
        try:
            yield
        finally:
            sys.settrace(earlier)
            for frame, trace in under_way:
                frame.f_trace = trace
            self._left, self._running = 0, {}

    def maker_of(self, tensor: Entry) -> list[int]:
        """Return what a tensor that no operation of torch's has made came from: its like, or its single numbers."""
        for position in range(self._indexed, len(self._tape.entries)):
            self._by_sums[_signature(self._tape[position])] = position
        self._indexed = len(self._tape.entries)
        if (known := self._by_sums.get(_signature(tensor))) is not None:
            tensor.rearranges = True
            return [known]
        singles = {} if tensor.values is None else {float(value) for value in tensor.values[:SAMPLE]}
        return [position for number, position in self._numbers.items() if float(np.float32(number)) in singles]

    def source_of(self, array: Any) -> list[int]:
        """Return the entry of an array that the running statement hands to a function."""
        running = next(reversed(self._running.values()), None)
        position = self._add(array, "argument", running.inputs, running.location) if running else None
        return [] if position is None else [position]

    def name_of(self, tensor: Tensor) -> str:
        """Return the variable by which a running statement names a tensor, or a container of it."""
        for running in reversed(self._running.values()):
            for name, variable in running.statement.reads.items():
                value = look_up(running.frame, variable)
                items = value if type(value) in (list, tuple, deque) else [value]
                if any(
                    _is_tensor(item) and address(item) == address(tensor) != 0 for item in islice(items, _MOST_ITEMS)
                ):
                    return name
        return ""

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        return None if self._journal.at_work else self._tracer_for(frame)

    def _tracer_for(self, frame: FrameType) -> Any:
        if (code := frame.f_code) not in self._is_users:
            # A comprehension or a lambda is part of the statement around it.
            has_statements = code.co_name == "<module>" or not code.co_name.startswith("<")
            self._is_users[code] = has_statements and bool(location := self._locations.of(code))
            if self._is_users[code]:
                self._tape.files.setdefault(location.rpartition(":")[0], linecache.getlines(code.co_filename))
        return self._on_line if self._left > 0 and self._is_users[code] else None

    def _on_line(self, frame: FrameType, event: str, returned: object) -> Any:
        if self._left <= 0:
            frame.f_trace = None
            return None
        with self._guard:
            running = self._running.get(id(frame))
            following = statements_of(frame.f_code.co_filename).get(frame.f_lineno) if event == "line" else None
            if running and following is running.statement:
                return self._on_line
            if running:
                self._finish(self._running.pop(id(frame)), returned if event == "return" else None)
            if following:
                self._running[id(frame)] = self._begin(frame, following)
        return self._on_line

    def _begin(self, frame: FrameType, statement: Statement) -> _Running:
        self._left -= 1
        location = self._location(frame, statement.line)
        if statement not in self._constants:
            self._constants[statement] = [
                self._add_number(number, "constant", [], self._location(frame, line))
                for number, line in statement.constants
            ]
        caller = self._caller_of(frame)
        values = {name: look_up(frame, variable) for name, variable in statement.reads.items()}
        found = (self._find(name, value, location, caller) for name, value in values.items())
        inputs = [*self._constants[statement], *(position for position in found if position is not None)]
        self._tape.numbers_read[location] = inputs
        return _Running(statement, frame, location, inputs)

    def _finish(self, running: _Running, returned: object) -> None:
        statement = running.statement
        variables = statement.writes | statement.reads
        values = {name: look_up(running.frame, variable) for name, variable in variables.items()}
        for name, value in values.items():
            if _is_array(value) or name in statement.writes:
                self._add(value, f"{name} =", running.inputs, running.location)
                if is_number(value):
                    self._variables[name, value] = self._numbers[float(value)]
        position = self._add(returned, "return", running.inputs, running.location)
        if position is not None and (caller := self._caller_of(running.frame)):
            caller.inputs.append(position)
        self._on_end([value for value in values.values() if _is_tensor(value)], running.location)

    def _caller_of(self, frame: FrameType) -> _Running | None:
        outer = frame.f_back
        while outer and id(outer) not in self._running:
            outer = outer.f_back
        return self._running[id(outer)] if outer else None

    def _find(self, name: str, value: Any, location: str, caller: _Running | None) -> int | None:
        """An array that is new to the tape has been made by the calling statement, as an argument."""
        if is_number(value):
            return self._variables.get((name, value), self._numbers.get(value))
        if caller and _is_array(value) and not self._arrays.get(value):
            return self._add(value, "argument", caller.inputs, caller.location)
        position = self._add(value, "", [], location)
        if position is not None and not self._tape[position].operation:
            self._tape[position].name = name
        return position

    def _add(self, value: Any, operation: str, inputs: list[int], location: str) -> int | None:
        """An array that the tape has already, and that has not changed, keeps its entry."""
        if is_number(value):
            return self._add_number(float(value), operation, inputs[:], location)
        if not _is_array(value):
            return None
        sample = value.flatten() if value.size <= SAMPLE else value.flat[sample_places(value.size)]
        checksum = zlib.crc32(value.tobytes() if value.size <= _MOST_WHOLE else sample.data)
        if (known := self._arrays.get(value)) and known[1] == checksum:
            return known[0]
        entry = Entry(operation, inputs[:], list(value.shape), value.dtype.name, location, phase="python")
        is_kept = value.size <= _MOST_WHOLE and value.nbytes <= self._room
        entry.values = value.flatten() if is_kept else sample
        entry.measure(value.flat[start : start + _MOST_WHOLE] for start in range(0, value.size, _MOST_WHOLE))
        self._room -= entry.values.nbytes
        self._arrays.set(value, (position := self._tape.add(entry), checksum))
        return position

    def _add_number(self, number: float, operation: str, inputs: list[int], location: str) -> int:
        position = self._numbers[number] = self._tape.add(number_entry(number, operation, inputs, location))
        return position

    def _location(self, frame: FrameType, line: int) -> str:
        return self._locations.name(frame.f_code.co_filename, line)


def _is_array(value: object) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biuf" and value.dtype.isnative and value.ndim > 0


def _is_tensor(value: object) -> bool:
    return type(value) in (Tensor, Parameter)


def _signature(entry: Entry) -> tuple[int, str]:
    """The same for an array and for the tensor that is made of it, in either precision."""
    return entry.size, "{:.5g} {:.5g}".format(*entry.sums[:2]) if entry.sums else ""
