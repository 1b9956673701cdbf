"""The forward passes that the script does not train on, and the results that it takes from them."""

from typing import TYPE_CHECKING

from torch import Tensor

from twinrun.trace.recording.fingerprints import as_array, digest, sketch
from twinrun.trace.recording.graph import Forward, Node
from twinrun.trace.records import Mode, Reading

if TYPE_CHECKING:
    from twinrun.trace.recording.recorder import Recorder

_MOST_WAITING = 256


class Evaluations:
    """Whether a pass is trained on shows only at the next backward pass, so its readings wait until the step ends."""

    def __init__(self, recorder: "Recorder") -> None:
        self.recorder = recorder
        self._waiting: list[tuple[Forward, Reading]] = []
        self._in_training_mode: list[tuple[Forward, Mode]] = []
        self._digest: tuple[object, int] = (None, 0)

    def read(self, tensor: Tensor) -> None:
        recorder = self.recorder
        node = recorder.graph.nodes.get(tensor)
        if node is None or node.forward is None or node.forward.trained or not node.weighted:
            return
        if recorder.may_have_updated:
            recorder.settle()
        forward = node.forward
        state = (recorder.graph.step, recorder.changes, list(forward.weights))
        if self._digest[0] != state:
            self._digest = state, digest(recorder.weights.arrays(list(forward.weights.values())))
        value = float(as_array(tensor).flat[0]) if tensor.numel() == 1 else None
        reading = Reading(recorder.graph.step, value, 0, 0, self._digest[1], node.discrete, recorder.sites.here())
        reading.checksum = digest([as_array(tensor)]) if value is None else 0
        reading.summed = _is_sum(node)
        self._waiting.append((forward, reading))
        if len(self._waiting) > _MOST_WAITING:
            self._write(_MOST_WAITING // 2)

    def ran_in_training_mode(self, forward: Forward, mode: Mode) -> None:
        if len(self._in_training_mode) < _MOST_WAITING:
            self._in_training_mode.append((forward, mode))

    def end_step(self) -> list[tuple[str, str]]:
        """Write the readings, and return the layers that ran in training mode for nothing."""
        if not self._waiting and not self._in_training_mode:
            return []
        self._write(len(self._waiting))
        strays = {(mode.layer, forward.site): None for forward, mode in self._in_training_mode if not forward.trained}
        self._in_training_mode.clear()
        return list(strays)

    def _write(self, count: int) -> None:
        for forward, reading in self._waiting[:count]:
            if not forward.trained:
                data = as_array(forward.data)
                if data.size and data.ndim:
                    reading.rows = len(data)
                    reading.offset = self.recorder.writer.write_rows(sketch(data.reshape(len(data), -1), None))
                self.recorder.writer.write(reading)
        del self._waiting[:count]


def _is_sum(node: Node) -> bool:
    while node.parents and getattr(node.func, "__name__", "") in ("detach", "cpu", "to", "float", "double", "clone"):
        node = node.parents[0]
    reduction = (node.kwargs or {}).get("reduction")
    return reduction == "sum" or getattr(node.func, "__name__", "") == "sum"
