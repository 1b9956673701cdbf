"""The results that never were torch's: what an ONNX session returns, and the arrays that a script prints or saves.

Nothing here needs torch, as such a script may have none.
"""

import sys
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from twinrun.recording.recorder.journal import Guard, Journal
from twinrun.recording.recorder.onnx_graph import OnnxGraph
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.records import THROUGH, SourceLine, own_line
from twinrun.recording.tape import MOST_OPERATIONS, READ, Entry, Role, Tape

_MOST_BYTES = 2**27  # of arrays that are kept whole
_ONNXRUNTIME = "onnxruntime"


class Arrays:
    """They count only before the first update. Once the script imports torch, they go on the tape of its tensors."""

    def __init__(self, journal: Journal, tapes_nodes: bool) -> None:
        self.tape = Tape(sources=journal.locations.texts)
        self.maker_of: Callable[[Entry], list[int]] = lambda entry: []
        self.source_of: Callable[[Any], list[int]] = lambda array: []
        self.export_lines: list[str] = []  # the likeliest first to have made an exported graph differ from its model
        self._journal = journal
        self._tapes_nodes = tapes_nodes
        self._guard = Guard(journal, "some arrays")
        self._room = _MOST_BYTES

    def watch(self, patches: Patches) -> None:
        def give_out(function: Any, *args: Any, **kwargs: Any) -> Any:
            for array in (*args, *kwargs.values()) if self._is_wanted() else ():
                self._add("array", array)
            return function(*args, **kwargs)

        for name in ("save", "savez", "savez_compressed", "savetxt"):
            patches.around(np, name)(give_out)
        patches.around(sys.modules["numpy._core.arrayprint"], "_array2string")(give_out)  # behind str and repr
        patches.after_import(_ONNXRUNTIME, lambda: self._watch_sessions(patches))

    def _watch_sessions(self, patches: Patches) -> None:
        owner = next(kind for kind in sys.modules[_ONNXRUNTIME].InferenceSession.__mro__ if "run" in vars(kind))

        @patches.around(owner, "run")
        def run(original: Any, session: Any, output_names: Any, input_feed: Any, *args: Any, **kwargs: Any) -> Any:
            outputs = original(session, output_names, input_feed, *args, **kwargs)
            if self._is_wanted():
                positions = self._record_nodes(session, input_feed)
                for name, array in zip(
                    output_names or [own.name for own in session.get_outputs()], outputs, strict=True
                ):
                    self._add("result", array, positions.get(name))
            return outputs

    def _is_wanted(self) -> bool:
        return not (self._journal.step or self._journal.at_work) and bool(self._journal.here())

    def _record_nodes(self, session: Any, feeds: Mapping[str, Any]) -> dict[str, int]:
        if not self._tapes_nodes or len(self.tape.entries) > MOST_OPERATIONS or not find_spec("onnx"):
            return {}
        line = own_line(self._journal.here())

        def locate(number: int, description: str) -> str:
            node = f"onnx:{number}"
            self.tape.sources[node] = description
            self._journal.write(SourceLine(node, description))
            return line + THROUGH + node

        with self._guard:
            start = len(self.tape.entries)
            fed = {name: self._entry(np.asarray(array), "", []) for name, array in feeds.items()}
            makers = {name: self.maker_of(entry) for name, entry in fed.items()}
            positions = OnnxGraph(session._model_bytes or session._model_path).record(self.tape, feeds, locate)
            for entry in self.tape.entries[start:]:
                if entry.onnx_node:
                    entry.definition = next(iter(self.export_lines if entry.arguments else self.export_lines[-1:]), "")
                elif entry.name in makers:
                    entry.inputs = makers[entry.name]
                    entry.rearranges = fed[entry.name].rearranges
            return positions
        return {}

    def _add(self, role: Role, array: Any, source: int | None = None) -> None:
        if isinstance(array, np.ndarray) and array.dtype.kind in "biuf" and array.size:
            with self._guard:
                entry = self._entry(array, READ, [] if source is None else [source])
                if self._tapes_nodes and source is None:
                    entry.inputs = self.maker_of(entry) or self.source_of(array)
                entry.rearranges = True
                self.tape.marks.setdefault(role, []).append(self.tape.add(entry))

    def _entry(self, array: Any, operation: str, inputs: list[int]) -> Entry:
        entry = Entry(operation, inputs, [], "", self._journal.here(), site=self._journal.locations.site())
        entry.take_array(array, whole=16 * array.nbytes <= self._room)
        self._room -= 0 if entry.values is None else entry.values.nbytes
        return entry
