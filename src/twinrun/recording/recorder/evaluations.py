"""The forward passes that the script does not train on, and the results that it takes from them."""

from torch import Tensor

from twinrun.recording.recorder.fingerprints import as_array, copy_of, digest, has_values, measure, projection
from twinrun.recording.recorder.graph import Forward, Node
from twinrun.recording.recorder.journal import Journal
from twinrun.recording.recorder.losses import loss_of
from twinrun.recording.recorder.transfers import Later, read_on_host
from twinrun.recording.recorder.writer import ROW_BYTES
from twinrun.recording.records import MetricRead, Mode

_MOST_WAITING = 256


class Evaluations:
    """Whether a pass is trained on shows only at the next backward pass, so its reads wait until the weights change."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._waiting: list[tuple[Forward, MetricRead, Later[float] | None]] = []
        self._in_training_mode: list[tuple[Forward, Mode]] = []
        self._digests: dict[tuple[int, ...], int] = {}

    def read(self, tensor: Tensor, node: Node, forward: Forward) -> None:
        if not has_values(tensor):
            return
        read = MetricRead(self._journal.step, None, 0, 0, 0, node.discrete, self._journal.here())
        read.loss, read.terms, read.summed = loss_of(node)
        # A single number is most often a training loss.
        number = read_on_host(copy_of(tensor), _as_number) if tensor.numel() == 1 else None
        if not number:
            sums, projected = measure([tensor]), projection([tensor])
            read.checksum, read.count, read.squares = sums().digest, tensor.numel(), sums().squares
            read.projection = projected()
        if self._waiting and self._waiting[-1][0] is not forward:
            self._waiting[-1][0].release()
        self._waiting.append((forward, read, number))
        if len(self._waiting) > _MOST_WAITING:
            self._write(_MOST_WAITING // 2)

    def ran_in_training_mode(self, forward: Forward, mode: Mode) -> None:
        if len(self._in_training_mode) < _MOST_WAITING:
            self._in_training_mode.append((forward, mode))

    def before_change(self) -> None:
        """Write the reads while the weights are still those that they came from."""
        if self._waiting:
            self._write(len(self._waiting))
        self._digests.clear()

    def take_train_mode_evaluations(self) -> list[tuple[str, str]]:
        passes, self._in_training_mode = self._in_training_mode, []
        return list({(mode.layer, forward.location): None for forward, mode in passes if not forward.trained})

    def _write(self, count: int) -> None:
        taken, self._waiting = self._waiting[:count], self._waiting[count:]
        for forward, read, number in taken:
            if not forward.trained:
                read.value = number() if number else None
                if (key := tuple(forward.weights)) not in self._digests:
                    self._digests[key] = digest(forward.weights.values())
                forward.release()
                read.weights, read.rows = self._digests[key], len(sketches := forward.sketches()) // ROW_BYTES
                read.offset = self._journal.writer.write_rows(sketches)
                self._journal.write(read)


def _as_number(tensor: Tensor) -> float:
    return float(as_array(tensor).real.item())
