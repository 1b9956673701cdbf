"""Find the operation that makes a seeded script differ from its own rerun, as atomic additions do on a GPU."""

from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.findings import Variation
from twinrun.recording.records import own_line
from twinrun.recording.tape import NUMBER, Entry, Tape

_OF_CUDNN = "torch.backends.cudnn.benchmark = False and torch.backends.cudnn.deterministic = True"
_OF_TORCH = "torch.use_deterministic_algorithms(True)"


def find_variation(side: str, first: Tape, second: Tape, step: int) -> Variation | None:
    """The tapes are of two runs of one script. `step` is 0 if it never trains."""
    entry = _first_to_vary(first, second)
    if entry is None:
        return None
    comparison = Comparison.of(first, second, step, of_results=not step, drifted=step > 1)
    if comparison.differs():  # chance has a part too
        return None
    name = entry.operation.strip("_")
    is_cudnns = name.startswith(("convolution", "cudnn_"))
    return Variation(
        side=side,
        where=own_line(entry.location),
        module=entry.module,
        operation=f"{name}, in the backward pass," if entry.phase == "backward" and "backward" not in name else name,
        setting=_OF_CUDNN if is_cudnns else _OF_TORCH,
    )


def _first_to_vary(first: Tape, second: Tape) -> Entry | None:
    """Return the first result that has other bits, though it is no draw and its operands have the same."""
    for own, other in zip(_computed(first), _computed(second), strict=False):
        if own.operation != other.operation:
            return None
        if own.checksum != other.checksum and own.inputs and not own.rearranges and not own.random:
            operands = [[tape[p].checksum for p in entry.inputs] for tape, entry in ((first, own), (second, other))]
            if operands[0] == operands[1]:
                return own
    return None


def _computed(tape: Tape) -> list[Entry]:
    return [entry for entry in tape.entries if entry.serial > 0 and entry.dtype != NUMBER]
