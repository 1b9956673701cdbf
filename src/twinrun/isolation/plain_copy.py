"""A run in a copy of the project, where the kernel cannot protect the user's files. Only the project is safe."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from twinrun.common.git import give_repository, repository_variables, top_level
from twinrun.errors import TwinrunError
from twinrun.isolation.enclosure import files_below
from twinrun.recording.command import SCRIPTS, Command

MOST_FILES = 500_000
MOST_BYTES = 10_000_000_000
_LEFT_OUT = (".git", "__pycache__")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_ABSOLUTE_PATH = re.compile(r"(?<![^=:,\s'\"])/[^=:,\s'\"]*")


class PlainCopy:
    """Each folder is copied to its own absolute path below one top, so that paths from one to another hold."""

    def __init__(self, command: Command, *, scratch: Path, own: Collection[Path]) -> None:
        self._top = scratch / "files"
        self._own = {scratch, *own}
        self._roots = _roots(command)
        for root in self._roots:
            self._copy_project(root, room=min(MOST_BYTES, shutil.disk_usage(scratch).free // 2))
        for path, content in command.files.items():
            self._lay(path, content)
        self._stamps = self._stamped()

        unset = repository_variables()
        inherited = {name: value for name, value in os.environ.items() if name != "PATH" and name not in unset}
        variables = {name: self._moved(value) for name, value in inherited.items() if self._moved(value) != value}
        variables |= {name: self._moved(value) for name, value in command.environment.items()}
        variables["GIT_CEILING_DIRECTORIES"] = str(scratch)  # or git would find the user's repository around the copy
        self.command = replace(
            command,
            arguments=[self._moved(word) for word in command.arguments],
            environment=variables,
            folder=self._in_copy(Path.cwd()),
            unset=unset,
            mirror=str(self._top),
        )

    def written(self) -> dict[Path, Path]:
        changed = [copy for copy, stamp in self._stamped().items() if self._stamps.get(copy) != stamp]
        return {"/" / copy.relative_to(self._top): copy for copy in changed if ".git" not in copy.parts}

    def troubles(self, has_failed: bool) -> list[str]:
        return []

    def _copy_project(self, root: Path, room: int) -> None:
        entries = []
        for path in self._walk(root):
            entries.append(path)
            room -= path.lstat().st_size
            if room < 0 or len(entries) > MOST_FILES:
                raise TwinrunError(
                    f"With --no-sandbox each run needs a copy of {root}, which is too large. Move its data elsewhere "
                    "and leave a link, which is not copied."
                )
        self._in_copy(root).mkdir(parents=True)
        give_repository(root, self._in_copy(root))
        for path in entries:
            copy = self._in_copy(path)
            if path.is_symlink():
                target = path.resolve()
                copy.symlink_to(self._in_copy(target) if self._is_copied(target) else target)
            elif _is_environment(path):
                copy.symlink_to(path)
            elif path.is_dir():
                copy.mkdir()
            elif path.is_file() and os.access(path, os.R_OK):
                shutil.copy2(path, copy)

    def _walk(self, folder: Path) -> Iterator[Path]:
        for path in folder.iterdir():
            if path.name not in _LEFT_OUT and path not in self._own:
                yield path
                if path.is_dir() and not path.is_symlink() and not _is_environment(path):
                    yield from self._walk(path)

    def _lay(self, path: Path, content: bytes | Path | None) -> None:
        copy = self._in_copy(path)
        if copy.parent.resolve() != copy.parent:
            raise TwinrunError(
                f"The runs need two versions of {path}, but its folder is linked and not copied, as links and "
                "installed packages are. Move the file into the project, or give both sides the same."
            )
        if copy.is_dir() and not copy.is_symlink():
            shutil.rmtree(copy)
        elif os.path.lexists(copy):
            copy.unlink()
        if content is not None:
            copy.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copy2(content, copy, follow_symlinks=False)
            else:
                copy.write_bytes(content)
                copy.chmod(path.stat().st_mode if path.is_file() else 0o755)

    def _stamped(self) -> dict[Path, tuple[int, int]]:
        return {copy: (copy.lstat().st_size, copy.lstat().st_mtime_ns) for copy in files_below(self._top)}

    def _in_copy(self, path: Path) -> Path:
        return self._top / path.relative_to(path.anchor)

    def _is_copied(self, path: Path) -> bool:
        is_own = any(path.is_relative_to(own) for own in self._own)
        return any(path.is_relative_to(root) for root in self._roots) and not is_own

    def _moved(self, word: str) -> str:
        """Point the absolute paths in a word such as --out=/home/me/project/last.pt at the copy."""

        def placed(text: str) -> str:
            path = Path(os.path.realpath(text)) if len(text) < 4096 else Path(text)
            return str(self._in_copy(path)) if self._is_copied(path) else text

        value = word if word.startswith("/") else word.partition("=")[2]
        if value.startswith("/") and ":/" not in value and placed(value) != value:  # one path, which may hold spaces
            return word.removesuffix(value) + placed(value)
        return _ABSOLUTE_PATH.sub(lambda path: placed(path[0]), word)


def _roots(command: Command) -> list[Path]:
    """Return the repositories, or else the folders, that hold the working folder, the scripts and the edited files."""
    scripts = [Path(word) for word in command.arguments if word.endswith(SCRIPTS) and os.path.isfile(word)]  # noqa: PTH113
    edited = [path for path, content in command.files.items() if isinstance(content, bytes)]
    folders = {Path.cwd(), *(file.resolve().parent for file in (*scripts, *edited))}
    roots = {
        top_level(folder) or folder for folder in folders if folder.exists() and "site-packages" not in folder.parts
    }
    return [root for root in roots if roots.isdisjoint(root.parents)]


def _is_environment(path: Path) -> bool:
    """Installed packages are too large to copy."""
    return path.name == "node_modules" or any(os.path.exists(path / mark) for mark in _MARKS_OF_AN_ENVIRONMENT)  # noqa: PTH110
