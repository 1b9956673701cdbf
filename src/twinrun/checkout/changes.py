"""All that differs between A and B, and the variant of B in which some of it is undone."""

import difflib
import os
import shlex
from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from twinrun.checkout.arguments import argument_parts
from twinrun.checkout.edits import Change, Edit, Part, changes_in, line_parts, mixture
from twinrun.checkout.source import CODE, CONFIGURATION, is_source
from twinrun.checkout.variant import Variant
from twinrun.common.git import top_level


@dataclass(frozen=True)
class FileChanges:
    paths: tuple[Path, Path]  # A's and B's
    parts: list[Part]
    in_a: bool
    in_b: bool

    def content(self, undone: Set[Edit]) -> str | None:
        """A file that only one side has is there, or not, as a whole."""
        if not (self.in_a and self.in_b):
            ((edit,),) = changes_in(self.parts)
            return edit.a if edit in undone else edit.b
        lines = mixture(self.parts, undone)
        return "".join([line if line.endswith("\n") else line + "\n" for line in lines[:-1]] + lines[-1:])


class Changes:
    def __init__(self, a: Variant, b: Variant) -> None:
        self.a, self.b = self.sides = a, b
        self.files: dict[Path, FileChanges] = {}
        self.data: list[Path] = []  # the files that differ, and are neither source nor configuration
        for path in sorted(a.overlay.keys() | b.overlay.keys()):
            self._compare(path, path)
        self._arguments = argument_parts(a.command.arguments, b.command.arguments, self._pair_up)
        self._variables = _variable_edits(a.command.environment, b.command.environment)

    @property
    def hunks(self) -> list[Change]:
        return [change for file in self.files.values() for change in changes_in(file.parts)]

    @property
    def all(self) -> list[Change]:
        return [*self.hunks, *changes_in(self._arguments), *((edit,) for edit in self._variables)]

    def undoing(self, undone: Set[Edit]) -> Variant:
        contents = {path: self.files[path].content(undone) for path in {edit.file for edit in undone if edit.file}}
        overlay = {path: None if text is None else _encode(text) for path, text in contents.items()}
        arguments = [word for option in mixture(self._arguments, undone) for word in shlex.split(option)]
        environment = self.b.command.environment | {edit.name: edit.a for edit in self._variables if edit in undone}
        kept = {name: value for name, value in environment.items() if value is not None}
        return Variant(
            replace(self.b.command, arguments=arguments, environment=kept), self.b.overlay | overlay, self.b.revision
        )

    def patch(self, undone: Set[Edit]) -> str:
        """Return what `git apply` needs to undo these edits in B's files."""
        lines = []
        for path, file in self.files.items():
            now, then, name = file.content(set()), file.content(undone), self.name(path)
            if now == then:
                continue
            lines.append(f"diff --git a/{name} b/{name}\n")
            lines += ["new file mode 100644\n"] * (now is None) + ["deleted file mode 100644\n"] * (then is None)
            tab = "\t" * (" " in name)
            names = "/dev/null" if now is None else f"a/{name}{tab}", "/dev/null" if then is None else f"b/{name}{tab}"
            for line in difflib.unified_diff(_lines(now or ""), _lines(then or ""), *names):
                lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
        return "".join(lines)

    @cached_property
    def tree(self) -> Path:
        """The folder at which the names in the patch start, and so where `git apply` must run."""
        if self.b.revision:
            return self.b.revision.repository
        folders = [next(parent for parent in path.parents if parent.exists()) for path in self.files]
        here = all(folder.is_relative_to(Path.cwd()) for folder in folders)
        folder = Path.cwd() if here else Path(os.path.commonpath(folders))
        return top_level(folder) or folder

    def name(self, path: Path) -> str:
        return (path.relative_to(self.tree) if path.is_relative_to(self.tree) else path).as_posix()

    def where(self, edits: Change) -> str:
        """Return B's file and its first line among these that is not blank, or the argument's or variable's name."""
        first = next((edit for edit in edits if edit.b and edit.b.strip()), edits[0])
        return f"{self.name(first.file)}:{first.lines[1]}" if first.file else first.name

    def _pair_up(self, a: str, b: str) -> bool:
        """Compare two scripts or configs that the commands name. If they have one name, compare their folders too."""
        old, new = _named_file(a), _named_file(b)
        if old is None or new is None or old.suffix != new.suffix:
            return False
        pairs = {(old, new)}
        if old.suffix in CODE and old.parent != new.parent:
            pairs |= _counterparts(old.parent, new.parent) if old.name == new.name else _neighbours(old, new)
        for pair in sorted(pairs):
            self._compare(*pair)
        return True

    def _compare(self, path_a: Path, path_b: Path) -> None:
        old, new = self.a.read(path_a), self.b.read(path_b)
        if old == new:
            return
        if not is_source(path_b, max(len(old or b""), len(new or b""))):
            self.data.append(path_b)
            return
        a, b = (None if content is None else content.decode(errors="surrogateescape") for content in (old, new))
        whole: list[Part] = [(Edit("hunk", "", a, b, path_b, (1, 1)),)]
        parts = whole if a is None or b is None else line_parts(_lines(a), _lines(b), path_b)
        self.files[path_b] = FileChanges((path_a, path_b), parts, a is not None, b is not None)


def _named_file(word: str) -> Path | None:
    """Return the source or configuration that a word names, by its path or as `python -m` does."""
    names = [word] if word.endswith(CODE + CONFIGURATION) else [word.replace(".", "/") + ".py"]
    return next((Path(name).resolve() for name in names if os.path.isfile(name)), None)  # noqa: PTH113


def _counterparts(a: Path, b: Path) -> set[tuple[Path, Path]]:
    names = {name for top in (a, b) for name in _sources_in(top, a if top == b else b)}
    return {(a / name, b / name) for name in names}


def _neighbours(a: Path, b: Path) -> set[tuple[Path, Path]]:
    """Scripts of different names import from their own folders, so the modules that both folders have count."""
    names = {path.name for path in a.parent.glob("*.py")} & {path.name for path in b.parent.glob("*.py")}
    return {(a.parent / name, b.parent / name) for name in names - {a.name, b.name}}


def _sources_in(top: Path, other: Path) -> list[Path]:
    found = []
    for folder, folders, names in os.walk(top):
        inner = (Path(folder, name) for name in folders if name[0] != "." and name != "outputs")
        folders[:] = [path.name for path in inner if path != other and not (path / "pyvenv.cfg").exists()]
        found += [Path(folder, name).relative_to(top) for name in names if name.endswith(CODE + CONFIGURATION)]
    return found


def _variable_edits(a: dict[str, str], b: dict[str, str]) -> list[Edit]:
    return [Edit("environment", name, a.get(name), b.get(name)) for name in a | b if a.get(name) != b.get(name)]


def _lines(text: str) -> list[str]:
    """Split as git does, at line feeds alone."""
    *whole, rest = text.split("\n")
    return [line + "\n" for line in whole] + [rest] * bool(rest)


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
