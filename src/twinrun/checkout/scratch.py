"""A copy of the user's folders, made once, that is put back to a chosen state before each run.

It is a mirror of the file system, with the project at its own absolute path and links to all around it, so that
relative paths hold. `twinrun.recording.sandbox` keeps a run's writes from passing through those links.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from twinrun.checkout.git import Overlay, clone
from twinrun.checkout.leftovers import temporary_folder
from twinrun.checkout.source import is_source
from twinrun.errors import TwinrunError
from twinrun.recording.sandbox.mirror import link_stand_in, link_to_mirror
from twinrun.recording.sandbox.settings import SCRATCH, Settings

MOST_FILES = 500_000
_LEFT_OUT = {".git", "__pycache__", SCRATCH}
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
Stamp = tuple[int, int, int, int]
Watched = dict[str, list[int]]


@contextmanager
def scratch_copy(roots: Iterable[Path], out: Path, name: str = "copy") -> Iterator["Scratch"]:
    with temporary_folder(out.resolve(), name) as folder:
        yield Scratch(roots, folder, out.resolve())


class Scratch:
    """The roots are copied in full, and not linked, since a shell or a library's C code may write to them too."""

    def __init__(self, roots: Iterable[Path], folder: Path, out: Path) -> None:
        roots = {root.resolve() for root in roots}
        self.roots = [root for root in roots if not any(other in root.parents for other in roots)]
        if held := [root for root in self.roots if root.is_relative_to(out)]:
            raise TwinrunError(f"The output folder {out} holds the project, {held[0]}. Give a new folder with --out.")
        self.folder, self._out = folder, out
        self.top, self.settings, self.log = folder / "files", folder / "sandbox.json", folder / "usage.jsonl"
        self._environments: set[Path] = set()  # installed packages within the roots, which are too large to copy
        self._sizes = dict(self._walk())
        self._check_room()
        self._linked = [os.path.realpath(path) for path in self._sizes if path.is_symlink()]
        above = sorted({parent for root in self.roots for parent in root.parents})
        around = {path for parent in above if os.access(parent, os.R_OK) for path in parent.iterdir()}
        # A listing lacks what is mounted on demand, and some folders cannot be listed. Links must still lead there.
        around |= {path for end in map(Path, self._linked) for path in (end, *end.parents) if path.parent in above}
        around = {path for path in around - {*above, *self.roots} if path.name != ".git" and os.path.lexists(path)}
        self._stand_ins = self._environments | around
        self._originals = {self._mirror(path): path for path in (*above, *self._sizes, *self._stand_ins)}
        self._stamps: dict[Path, Stamp] = {}  # of the copies that are as the originals
        for root in self.roots:
            self._mirror(root).mkdir(parents=True)
            clone(root, self._mirror(root))
        self.reset({})

    def place(self, path: Path) -> Path:
        """Return where a file of the user's is in the copy. One that was not copied stays where it is."""
        inside = any(path.is_relative_to(root) for root in self.roots) and not self.is_shared(path)
        return self._mirror(path) if inside else path

    def is_shared(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in (self._out, *self._environments))

    def reset(self, overlay: Overlay, watched: Watched | None = None) -> None:
        """Undo what the last run wrote, and lay the overlay on top. Only files that differ are written.

        With `watched`, the next run logs what it uses.
        """
        # A file in the overlay may be a folder in the working tree.
        replaced = {path for path, content in overlay.items() if content is not None and _is_folder(path)}
        wanted = {
            copy: path
            for copy, path in self._originals.items()
            if path not in overlay and not (replaced and replaced.intersection(path.parents))
        }
        self._stamps = dict(self._prune(self.top, wanted))
        for copy, original in wanted.items():
            if copy not in self._stamps:
                self._copy(original, copy)
        self._lay(overlay)
        self.log.write_text("")
        roots = list(map(str, self.roots))
        Settings(str(self.top), roots, self._linked, str(self._out), str(self.log), watched).save(self.settings)

    def _lay(self, overlay: Overlay) -> None:
        for path, content in overlay.items():
            if (copy := self._mirror(path)).resolve() != copy:
                raise TwinrunError(
                    f"The runs need two versions of {path}, but its folder is linked and not copied, as links and "
                    "installed packages are. Move the file into the project, or give both sides the same."
                )
            if content is not None:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(self._redirected(content) if is_source(path, len(content)) else content)
                copy.chmod(path.stat().st_mode if path.exists() else 0o755)
        # git keeps no empty folder, and Python would import one as a package.
        for path in (path for path, content in overlay.items() if content is None):
            if (parent := self._mirror(path).parent).is_dir() and not any(parent.iterdir()):
                parent.rmdir()

    def _mirror(self, path: Path) -> Path:
        return self.top / path.relative_to(path.anchor)

    def _redirected(self, source: bytes) -> bytes:
        """Make the paths that are written out in a source file lead to the copy, also for a shell or for C code."""
        for root in self.roots:
            spellings = [root, *([Path("~", root.relative_to(Path.home()))] if Path.home() in root.parents else [])]
            pattern = rb"(?<![\w.~-])(?:%b)(?![\w.-])" % b"|".join(re.escape(bytes(own)) for own in spellings)
            source = bytes(self._mirror(root)).join(re.split(pattern, source))
        return source

    def _walk(self) -> Iterator[tuple[Path, int]]:
        """Yield every folder, file and link to copy, with its size. A folder comes before what it holds."""
        waiting, count = list(self.roots), 0
        while waiting:
            yield (folder := waiting.pop()), 0
            for entry in os.scandir(folder):
                path, count = Path(entry.path), count + 1
                if count > MOST_FILES:
                    raise self._too_large(f"more than {MOST_FILES:,} files")
                if entry.name in _LEFT_OUT or path == self._out:
                    continue
                if not entry.is_dir(follow_symlinks=False):
                    if entry.is_symlink() or entry.is_file():
                        yield path, entry.stat(follow_symlinks=False).st_size
                elif entry.name == "node_modules" or any((path / mark).exists() for mark in _MARKS_OF_AN_ENVIRONMENT):
                    self._environments.add(path)
                else:
                    waiting.append(path)

    def _check_room(self) -> None:
        size, free = sum(self._sizes.values()), shutil.disk_usage(self._out).free
        if size > 0.9 * free:
            raise self._too_large(f"{size / 1e9:.1f} GB, with {free / 1e9:.1f} GB free at {self._out}")

    def _too_large(self, amount: str) -> TwinrunError:
        return TwinrunError(
            f"The runs need one copy of {self.roots[0]}, which holds {amount}. Move its data elsewhere and leave a "
            "link, which is followed and not copied."
        )

    def _prune(self, folder: Path, wanted: dict[Path, Path]) -> Iterator[tuple[Path, Stamp]]:
        """Remove all that is not an untouched copy, and yield what stays."""
        yield folder, _stamp(folder)
        for entry in list(os.scandir(folder)):
            path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
            original = wanted.get(path)
            if entry.name == ".git" and wanted[folder] in self.roots:
                continue
            if is_folder and original and original not in self._stand_ins and _is_folder(original):
                yield from self._prune(path, wanted)
            elif is_folder:
                shutil.rmtree(path)
            elif original and self._stamps.get(path) == _stamp(path):
                yield path, self._stamps[path]
            else:
                path.unlink()

    def _copy(self, original: Path, copy: Path) -> None:
        if os.path.islink(original):  # noqa: PTH114  (Path raises if it may not look)
            link_to_mirror(copy, os.readlink(original), self.top)  # noqa: PTH115
        elif original in self._stand_ins:
            link_stand_in(copy, original)
        elif original.is_dir():
            copy.mkdir(exist_ok=True)
        elif not os.access(original, os.R_OK):
            return
        elif is_source(original, self._sizes[original]):
            copy.write_bytes(self._redirected(original.read_bytes()))
            shutil.copystat(original, copy)
        else:
            shutil.copy2(original, copy)
        self._stamps[copy] = _stamp(copy)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _stamp(path: Path) -> Stamp:
    status = path.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
