"""An ONNX file in the place of a module. It has the methods of `Call`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from twinrun.diagnosis.by_value.transplant import Transplants
from twinrun.diagnosis.calls import RESULT, Outcome
from twinrun.diagnosis.named_results import tensors_of, tree_of
from twinrun.errors import TwinrunError, listing
from twinrun.recording.recorder.onnx_graph import OnnxGraph
from twinrun.recording.tape import READ, Array, Entry, Tape


def is_onnx_file(side: object) -> bool:
    return isinstance(side, str | os.PathLike) and os.fspath(side).endswith(".onnx")


@dataclass
class OnnxCall:
    file: str
    args: Sequence[Any]
    kwargs: dict[str, Any]
    paths: list[str] = field(default_factory=list)  # of the tensors that are compared, in their order
    originals: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    gradients: list[object] = field(default_factory=list)
    backward = False

    def __post_init__(self) -> None:
        with self._explained("is no ONNX file that can be read"):
            self._graph = OnnxGraph(self.file)
        self._feeds = self._fed()

    def plainly(self) -> Outcome:
        with self._explained("does not run on these arguments"):
            outputs = self._graph.run(self._feeds)
        return Outcome(trees={RESULT: tree_of(outputs, RESULT)}, written=set(), older=[])

    def results(self, outcome: Outcome) -> Tape:
        tape = Tape()
        tensors = tensors_of(outcome.trees[RESULT], RESULT)
        for path in self.paths:
            entry = Entry(READ, [], [], "", f"{Path(self.file).name}:0", rearranges=True)
            entry.take_array(tensors[path].numpy(), whole=True)
            tape.marks.setdefault("result", []).append(tape.add(entry))
        return tape

    def tape(self, unfused: bool = False, transplants: Transplants | None = None, whole: Sequence[int] = ()) -> Tape:
        tape = Tape()

        def locate(number: int, description: str) -> str:
            location = f"{Path(self.file).name}:{number}"
            tape.sources[location] = description
            return location

        positions = self._graph.record(tape, self._feeds, locate, transplants or {})
        outputs = {f"{RESULT}[{number}]": name for number, name in enumerate(self._graph.outputs)}
        for position in (positions.get(outputs.get(path, "")) for path in self.paths):
            entry = Entry(READ, [], [], "", "", rearranges=True)
            if position is not None:
                source = tape[position]
                entry = Entry(READ, [position], source.shape, source.dtype, source.location, rearranges=True)
                entry.take_numbers(source)
            tape.marks.setdefault("result", []).append(tape.add(entry))
        return tape

    def _fed(self) -> dict[str, Array]:
        """A keyword goes to the input of its name. All other tensors go to the other inputs, in their order."""
        feeds = {name: value for name, value in self.kwargs.items() if name in self._graph.inputs}
        others = tree_leaves([self.args, [value for name, value in self.kwargs.items() if name not in feeds]])
        tensors = [value for value in others if isinstance(value, Tensor | np.ndarray)]
        names = [name for name in self._graph.inputs if name not in feeds]
        if len(names) != len(tensors):
            raise TwinrunError(
                f"{self.file} takes {listing(self._graph.inputs)}, and was given {len(feeds) + len(tensors)} tensors. "
                "Give one for each, in that order or by name."
            )
        feeds |= zip(names, tensors, strict=True)
        return {name: torch.as_tensor(value).numpy(force=True) for name, value in feeds.items()}

    @contextmanager
    def _explained(self, trouble: str) -> Iterator[None]:
        """onnx and onnxruntime raise errors of their own, with no common base."""
        try:
            yield
        except ImportError as error:
            raise TwinrunError(f"An ONNX file needs {error.name}. Install twinrun's `onnx` extra.") from None
        except Exception as error:
            raise TwinrunError(f"{self.file} {trouble}: {error}") from None
