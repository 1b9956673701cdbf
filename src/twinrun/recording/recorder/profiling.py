"""Sample where a run's time goes, with pyinstrument and none of the probes."""

import importlib
import importlib.util
import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from twinrun.recording.options import PROFILE, Options
from twinrun.recording.recorder.journal import Guard, Journal
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.records import THROUGH, Ending

_MOST_SECONDS = 10


class Profile:
    """It runs from the second backward pass, as what comes before is set-up, to the end or for ten seconds."""

    def __init__(self, journal: Journal, patches: Patches, options: Options, stop: Callable[[], None]) -> None:
        self._journal, self._passes, self._deadline = journal, 0, float("inf")
        self._profiler: Any = None

        @patches.around(torch.Tensor, "backward")
        def count(backward: Any, *args: Any, **kwargs: Any) -> None:
            self._passes += 1
            if self._passes == 2:
                with Guard(journal, "the profiler"):
                    self._profiler = _pyinstrument(options.profiler).Profiler(async_mode="disabled")
                    self._profiler.start()
                self._deadline = time.monotonic() + min(_MOST_SECONDS, options.timeout or _MOST_SECONDS)
            if time.monotonic() > self._deadline or self._passes > (options.max_steps or self._passes):
                stop()
            backward(*args, **kwargs)

    def is_in_script(self) -> bool:
        return False  # so that a forked child is left alone

    def finish(self, ending: Ending) -> None:
        if not self._profiler:
            return
        locations, seconds = self._journal.locations, defaultdict[str, float](float)
        for stack, duration in self._profiler.stop().frame_records:
            seconds[locations.in_stack(filter(None, map(_file_and_line, reversed(stack))))] += duration
        lines = []
        for location, spent in seconds.items():
            own, _, library = location.partition(THROUGH)
            what = f"{library}: {locations.texts[library]}" if library else locations.texts.get(own, "")
            lines += [{"where": own, "what": what, "seconds": spent}] if own else []
        found = {"seconds": sum(seconds.values()), "stopped": ending.status == "stopped", "lines": lines}
        draft = self._journal.writer.path(f".{PROFILE}")  # the launcher may end this process at any moment
        draft.write_text(json.dumps(found))
        draft.replace(draft.with_name(PROFILE))


def _pyinstrument(path: str | None) -> Any:
    """The script's Python need not have it."""
    if not importlib.util.find_spec("pyinstrument"):
        spec = importlib.util.spec_from_file_location("pyinstrument", path)
        assert spec is not None and spec.loader is not None
        sys.modules["pyinstrument"] = package = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
    return importlib.import_module("pyinstrument")


def _file_and_line(frame: str) -> tuple[str, int] | None:
    identifier, attributes = sys.modules["pyinstrument.frame_info"].parse_frame_info(frame)
    line = next((attribute[1:] for attribute in attributes if attribute.startswith("l")), None)
    return (identifier.split("\0")[1], int(line)) if line and line.isdigit() else None
