"""A copy of the user's folders, made once, that is put back to a chosen state before each run."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from twinrun.checkout.git import Overlay, ask, git
from twinrun.checkout.source import is_source
from twinrun.errors import TwinrunError

NAME = "twinrun-scratch"
MOST_FILES = 500_000
_LEFT_OUT = {".git", "__pycache__", NAME}
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
Stamp = tuple[int, int, int, int]


@contextmanager
def scratch_copy(roots: Iterable[Path], out: Path, name: str = "copy") -> Iterator["Scratch"]:
    """The copy lies in the output folder, which is on a real disk where the temporary folder may not be."""
    folder = out.resolve() / NAME / name
    shutil.rmtree(folder, ignore_errors=True)  # after kill -9
    try:
        yield Scratch(roots, folder, out.resolve())
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        if folder.parent.exists() and not any(folder.parent.iterdir()):
            folder.parent.rmdir()


class Scratch:
    """Each root lies below `folder` at its own absolute path, with links to all around it, so relative paths hold.

    Links would be cheaper than copies, but torch.save writes through them. Only installed packages are linked.
    """

    def __init__(self, roots: Iterable[Path], folder: Path, out: Path) -> None:
        roots = {root.resolve() for root in roots}
        self.roots = [root for root in roots if not any(other in root.parents for other in roots)]
        if held := [root for root in self.roots if root.is_relative_to(out)]:
            raise TwinrunError(f"The output folder {out} holds the project, {held[0]}. Give a new folder with --out.")
        self.folder, self._out = folder, out
        self._linked: set[Path] = set()
        self._originals = dict(self._walk())
        self._stamps: dict[Path, Stamp] = {}  # of the copies that are as the originals
        self._check_room()
        for root in self.roots:
            self._surround(root)
        self.reset({})

    def place(self, path: Path) -> Path:
        """Return where a file of the user's is in the copy. One that was not copied stays where it is."""
        inside = any(path.is_relative_to(root) for root in self.roots) and not self.is_shared(path)
        return self._mirror(path) if inside else path

    def reset(self, overlay: Overlay) -> None:
        """Undo what the last run wrote, and lay the overlay on top. Only files that differ are written."""
        wanted = {self._mirror(path): path for path in self._originals if path not in overlay}
        for root in self.roots:
            self._clear(self._mirror(root), wanted)
        for copy, original in wanted.items():
            if copy not in self._stamps:
                self._copy(original, copy)
        for path, content in overlay.items():
            if not (copy := self._mirror(path)).resolve().is_relative_to(self.folder):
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
                self._stamps.pop(parent, None)

    def _mirror(self, path: Path) -> Path:
        return self.folder / path.relative_to(path.anchor)

    def _redirected(self, source: bytes) -> bytes:
        """Make the paths that are written out in a source file lead to the copy, as relative ones do."""
        for root in self.roots:
            spellings = [root, *([Path("~", root.relative_to(Path.home()))] if Path.home() in root.parents else [])]
            pattern = rb"(?<![\w.~-])(?:%b)(?![\w.-])" % b"|".join(re.escape(bytes(own)) for own in spellings)
            source = bytes(self._mirror(root)).join(re.split(pattern, source))
        return source

    def is_shared(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in (self._out, *self._linked))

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
                    self._linked.add(path)
                    yield path, 0
                else:
                    waiting.append(path)

    def _check_room(self) -> None:
        size, free = sum(self._originals.values()), shutil.disk_usage(self._out).free
        if size > 0.9 * free:
            raise self._too_large(f"{size / 1e9:.1f} GB, with {free / 1e9:.1f} GB free at {self._out}")

    def _too_large(self, amount: str) -> TwinrunError:
        return TwinrunError(
            f"The runs need one copy of {self.roots[0]}, which holds {amount}. Move its data elsewhere and leave a "
            "link, which is followed and not copied."
        )

    def _surround(self, root: Path) -> None:
        self._mirror(root).mkdir(parents=True)
        for parent in root.parents:
            for sibling in parent.iterdir() if os.access(parent, os.R_OK) else ():
                link, leads_to_a_root = self._mirror(sibling), any(own.is_relative_to(sibling) for own in self.roots)
                if not leads_to_a_root and not link.is_symlink():
                    link.symlink_to(sibling)
        if (root / ".git").exists():  # scripts ask git for the commit that they log
            git(root, "clone", "--quiet", "--shared", "--no-checkout", root, self._mirror(root))
            git(self._mirror(root), "reset", "--quiet", ask(root, "rev-parse", "HEAD"))

    def _clear(self, folder: Path, wanted: dict[Path, Path]) -> None:
        """Remove all that is not an untouched copy, and forget the copies that are gone."""
        untouched = set(self._untouched(folder, wanted))
        self._stamps = {
            copy: stamp for copy, stamp in self._stamps.items() if copy in untouched or not copy.is_relative_to(folder)
        }

    def _untouched(self, folder: Path, wanted: dict[Path, Path]) -> Iterator[Path]:
        yield folder
        for entry in list(os.scandir(folder)):
            path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
            if entry.name == ".git":
                continue
            if is_folder and path in wanted and wanted[path].is_dir() and not wanted[path].is_symlink():
                yield from self._untouched(path, wanted)
            elif is_folder:
                shutil.rmtree(path)
            elif path in wanted and self._stamps.get(path) == _stamp(path):
                yield path
            else:
                path.unlink()

    def _copy(self, original: Path, copy: Path) -> None:
        if original.is_symlink() or original in self._linked:
            copy.symlink_to(self.place(original.resolve()))
        elif original.is_dir():
            copy.mkdir(exist_ok=True)
        elif not os.access(original, os.R_OK):
            return
        elif is_source(original, self._originals[original]):
            copy.write_bytes(self._redirected(original.read_bytes()))
            shutil.copystat(original, copy)
        else:
            shutil.copy2(original, copy)
        self._stamps[copy] = _stamp(copy)


def _stamp(path: Path) -> Stamp:
    status = path.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
