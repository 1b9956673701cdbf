"""Python imports this at start-up, as its folder is on the PYTHONPATH of a recorded run. Any Python may do so."""

import importlib.util
import os
import sys
from pathlib import Path


def _start() -> None:
    here = Path(__file__).parent
    sys.path[:] = [entry for entry in sys.path if entry != str(here)]
    if sys.version_info >= (3, 11):  # noqa: UP036  (an older Python runs the script unrecorded)
        if "twinrun" not in sys.modules:  # the script's Python need not have it, and must not see the rest of ours
            spec = importlib.util.spec_from_file_location("twinrun", here.parents[2] / "__init__.py")
            assert spec is not None and spec.loader is not None
            sys.modules["twinrun"] = package = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(package)
        if "TWINRUN_RECORDING" in os.environ:  # else this is a server for warm starts
            importlib.import_module("twinrun.recording.recorder.bootstrap").start()

    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):  # the one that this file stood in front of
        importlib.import_module(__name__)
    else:
        sys.modules[__name__] = ours


_start()
