"""torch.onnx.export. It traces the model, which it must see as it is. Nothing within it is a result."""

import sys
from typing import Any

from torch.overrides import TorchFunctionMode

from twinrun.recording.recorder.arrays import Arrays
from twinrun.recording.recorder.journal import Journal
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.probes.switch import ProbeSwitch
from twinrun.recording.recorder.tape_recorder import TapeRecorder
from twinrun.recording.recorder.torch_compat import is_being_scripted

_ONNX = "torch.onnx"
_FREEZING = ("item", "tolist", "numpy", "__float__", "__int__", "__bool__")


def watch(tape: TapeRecorder, arrays: Arrays, journal: Journal, switch: ProbeSwitch, patches: Patches) -> None:
    def export(original: Any, *args: Any, **kwargs: Any) -> Any:
        location = journal.here()
        frozen = _Frozen(journal)
        with tape.suspended(), switch.shut(), patches.lifted():
            if kwargs.get("dynamo") is False:  # Dynamo freezes no number unasked, and would trace this mode too
                with frozen:
                    exported = original(*args, **kwargs)
            else:
                exported = original(*args, **kwargs)
        arrays.export_lines = [*frozen.lines, location]
        return exported

    patches.after_import(_ONNX, lambda: patches.around(sys.modules[_ONNX], "export")(export))


class _Frozen(TorchFunctionMode):
    """A number that leaves torch while a model is traced becomes a constant of the graph."""

    def __init__(self, journal: Journal) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._journal = journal

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _FREEZING and is_being_scripted():
            self.lines.append(self._journal.here())
        return func(*args, **(kwargs or {}))
