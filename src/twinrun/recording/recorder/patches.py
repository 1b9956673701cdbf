"""The undo stack. Whatever the recorder changes in a library goes through here, so that it can be taken back."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Undo = Callable[[], object]


@dataclass
class _Patch:
    apply: Callable[[], Undo]
    undo: Undo
    hidden_from_compiler: bool


class Patches:
    def __init__(self) -> None:
        self.in_force = True
        self._stack: list[_Patch] = []

    def add(self, apply: Callable[[], Undo], hidden_from_compiler: bool = True) -> None:
        """Make a change. `apply` returns the function that undoes it."""
        self._stack.append(_Patch(apply, apply(), hidden_from_compiler))

    def hook(self, register: Callable[[Any], Any], function: Callable[..., Any]) -> None:
        """Add one of torch's global hooks."""
        self.add(lambda: register(function).remove)

    def set(self, owner: Any, name: str, value: Any, hidden_from_compiler: bool = True) -> None:
        original = vars(owner)[name]

        def swap(old: Any, new: Any) -> None:
            if vars(owner).get(name) is old:  # else a library has wrapped ours, and must not lose its own
                setattr(owner, name, new)

        def apply() -> Undo:
            swap(original, value)
            return lambda: swap(value, original)

        self.add(apply, hidden_from_compiler)

    def around(self, owner: Any, name: str, hidden_from_compiler: bool = True) -> Callable[[Callable[..., Any]], None]:
        """Replace a function with the decorated one, which gets the original as its first argument."""
        original = getattr(owner, name)

        def patch(replacement: Callable[..., Any]) -> None:
            @functools.wraps(original)
            def patched(*args: Any, **kwargs: Any) -> Any:
                # After `from library import function`, the script holds this one for good.
                return replacement(original, *args, **kwargs) if self.in_force else original(*args, **kwargs)

            is_static = isinstance(vars(owner)[name], staticmethod)
            self.set(owner, name, staticmethod(patched) if is_static else patched, hidden_from_compiler)

        return patch

    def set_variable(self, name: str, value: str) -> None:
        def apply() -> Undo:
            before, os.environ[name] = os.environ.get(name), value
            return lambda: os.environ.pop(name, None) if before is None else os.environ.update({name: before})

        self.add(apply, hidden_from_compiler=False)

    def after_import(self, name: str, action: Callable[[], None]) -> None:
        """Act when the script imports a library, not before: it may first set variables such as OMP_NUM_THREADS."""
        if name in sys.modules:
            return action()
        finder = _Finder(name, action)

        def apply() -> Undo:
            sys.meta_path.insert(0, finder)
            return finder.withdraw

        return self.add(apply, hidden_from_compiler=False)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Show torch as it is, so that its compiler traces and guards the same code as in an unrecorded run."""
        patches = [patch for patch in self._stack if patch.hidden_from_compiler and self.in_force]
        for patch in reversed(patches):
            patch.undo()
        in_force, self.in_force = self.in_force, False
        try:
            yield
        finally:
            self.in_force = in_force
            for patch in patches:
                patch.undo = patch.apply()

    @contextmanager
    def all_or_none(self) -> Iterator[None]:
        """If the block fails, take back the changes that it has made so far."""
        before = len(self._stack)
        try:
            yield
        except Exception:
            self._undo_down_to(before)
            raise

    def undo_all(self) -> None:
        self.in_force = False
        self._undo_down_to(0)

    def _undo_down_to(self, count: int) -> None:
        while len(self._stack) > count:
            self._stack.pop().undo()


class _Finder(MetaPathFinder):
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self.name, self.action, self.searching = name, action, False

    def withdraw(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_then_act(module: ModuleType) -> None:
            execute(module)
            if self in sys.meta_path:
                self.withdraw()
                self.action()

        spec.loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec
