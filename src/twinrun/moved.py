"""Keep released module paths importable, as configs (`_target_`) and pickles name classes by them."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

# Each released module or package, and where it is now. The longest name that fits applies.
_MOVED = {
    "api": "",
    "cluster": ".common.cluster",
    "config": ".training.config",
    "config.grid": ".training.config.sweep_plan",
    "config.space": ".tuning.space",
    "data": ".tables",
    "model": ".training.model",
    "study": ".comparing",
    "study.kernel": ".kernel",
    "trace": ".recording",
    "trace.recording": ".recording.recorder",
    "training.checkpointing": ".training.callbacks",
    **{name: f".common.{name}" for name in ("cores", "files", "plots", "progress", "signals", "streams", "trees")},
}


class _Redirect:
    """An import hook that answers an old name with the module under its new one."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        new = _new_name(name)
        return ModuleSpec(name, self, loader_state=new) if new and find_spec(new) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)


def _new_name(name: str) -> str | None:
    old = max((old for old in _MOVED if f"{name}.".startswith(f"twinrun.{old}.")), key=len, default=None)
    return old and name.replace(f".{old}", _MOVED[old], 1)


def install() -> None:
    # It comes first, or else Python would load a second copy of `twinrun.data.table` from the new package's folder.
    sys.meta_path.insert(0, _Redirect())
