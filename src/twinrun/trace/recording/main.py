"""Run a script as `python` would, under the recorder.

python -P main.py FOLDER PARENT OPTIONS (SCRIPT | -m MODULE) [ARGUMENT...]
"""

import importlib.util
import json
import os
import runpy
import sys
import traceback
from pathlib import Path


def main() -> None:
    _make_twinrun_importable()
    from twinrun.signals import end_with_parent
    from twinrun.trace.recording.imports import after_import
    from twinrun.trace.recording.session import Options, Session

    folder, parent, options, *command = sys.argv[1:]
    end_with_parent(int(parent))
    session = Session(Path(folder), Options(**json.loads(options)))

    def install_hooks() -> None:
        from twinrun.trace.recording.hooks.install import install

        install(session)

    after_import("torch", install_hooks)
    session.seeds.install()
    try:
        if command[0] == "-m":
            sys.argv = command[1:]
            sys.path.insert(0, str(Path.cwd()))
            package = importlib.util.find_spec(command[1].partition(".")[0])
            if package and package.submodule_search_locations and package.name != "twinrun":
                session.sites.own_folder = next(iter(package.submodule_search_locations)) + os.sep
            runpy.run_module(command[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = command
            sys.path.insert(0, str(Path(command[0]).resolve().parent))
            _run_script(Path(command[0]).absolute())
    except BaseException as error:
        if not (isinstance(error, SystemExit) and error.code in (0, None)):
            session.end("crashed", _describe(error))
            raise
    session.end("finished")


def _make_twinrun_importable() -> None:
    """The script's Python need not have twinrun, and must not see the rest of ours."""
    package = Path(__file__).parents[2]
    spec = importlib.util.spec_from_file_location("twinrun", package / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["twinrun"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _run_script(path: Path) -> None:
    """Not runpy.run_path, which makes __file__ and argv[0] the same, and empties the module when it ends."""
    module = type(sys)("__main__")
    module.__file__ = str(path)
    sys.modules["__twinrun_main__"], sys.modules["__main__"] = sys.modules["__main__"], module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))


def _describe(error: BaseException) -> str:
    from twinrun.trace.recording.sites import is_library

    frames = traceback.extract_tb(error.__traceback__)
    place = next(
        (f" at {Path(f.filename).name}:{f.lineno}" for f in reversed(frames) if not is_library(f.filename)), ""
    )
    if isinstance(error, SystemExit):
        return f"exited with {error.code!r}{place}"
    if isinstance(error, EOFError) and "reading a line" in str(error):
        return f"waits for input{place}, and gets none here"
    return f"crashed{place}: {traceback.format_exception_only(error)[-1].strip()[:300]}"


if __name__ == "__main__":
    main()
