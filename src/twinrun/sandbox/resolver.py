"""Follow a path as the kernel would, but through the files as the run sees them."""

import errno
import os
import stat
from typing import NamedTuple

from twinrun.sandbox.calls import AT_FDCWD
from twinrun.sandbox.layer import Layer, mode_of
from twinrun.sandbox.policy import Policy, as_prefixes

_MOST_LINKS = 40
_MOST_FOLDERS_KEPT = 100_000
_ITSELF = ("/proc/self", "/proc/thread-self")


class Resolved(NamedTuple):
    path: str  # absolute, and with no link but perhaps its last name
    real: str | None  # as `Layer.find` gives it
    is_diverted: bool  # whether the kernel, left to itself, might end elsewhere
    is_lasting: bool = True  # false if the way led through /proc, which looks different to each process


class Resolver:
    def __init__(self, layer: Layer, policy: Policy) -> None:
        self._layer = layer
        self._own = as_prefixes(policy.own)
        self._folders = {"": Resolved("/", "/", is_diverted=False)}  # by the spelling that led to each

    def resolve(self, thread: int, descriptor: int, path: str, follow: bool) -> Resolved:
        """`follow` is for a link at the end. A relative path starts at the folder that the descriptor has open."""
        if path.startswith("/"):
            return self._resolve(thread, path, follow, _MOST_LINKS)
        real = opened_file(thread, descriptor)
        if not real.startswith("/"):
            raise OSError(errno.ENOTDIR, "it is a pipe or a socket")
        start = self._layer.path_of(real)
        found = self._resolve(thread, f"{start}/{path}", follow, _MOST_LINKS)
        return found._replace(is_diverted=True) if start != real else found

    def forget(self) -> None:
        """Call this when a folder or a link goes, or moves."""
        self._folders = {"": self._folders[""]}

    def _resolve(self, thread: int, path: str, follow: bool, links_left: int) -> Resolved:
        if (path + "/").startswith(self._own):
            if self._layer.is_written(path):
                found = self._resolve(thread, self._layer.without_top(path), follow, links_left)
                return found._replace(is_diverted=True)
            if "/.." not in path:
                return Resolved(path, path, is_diverted=False)
        spelling, _, name = path.rstrip("/").rpartition("/")
        folder = self._folders.get(spelling) or self._folder(thread, spelling, links_left)
        entry = _entry(folder.path, name)
        if entry in _ITSELF and follow:
            entry = f"/proc/{thread}"
        real = self._layer.find(entry)
        is_diverted = folder.is_diverted or real != entry
        is_lasting = folder.is_lasting and not entry.startswith("/proc/")
        target = self._target(entry, real) if follow else None
        if target is None:
            return Resolved(entry, real, is_diverted, is_lasting)
        if not links_left:
            raise OSError(errno.ELOOP, "too many links")
        end = self._resolve(thread, os.path.join(folder.path, target), follow, links_left - 1)
        is_diverted |= end.is_diverted
        return Resolved(end.path, end.real, is_diverted, is_lasting and end.is_lasting)

    def _folder(self, thread: int, spelling: str, links_left: int) -> Resolved:
        folder = self._resolve(thread, spelling, True, links_left)
        if not folder.real:
            raise OSError(errno.ENOENT, "the run has removed it")
        if not stat.S_ISDIR(os.stat(folder.real).st_mode):
            raise OSError(errno.ENOTDIR, "it is a file")
        if len(self._folders) > _MOST_FOLDERS_KEPT:
            self.forget()
        if folder.is_lasting:
            self._folders[spelling] = folder
        return folder

    def _target(self, entry: str, real: str | None) -> str | None:
        """Return where a link leads. None if it is no link, or one of /proc's to something without a path."""
        if not real or not stat.S_ISLNK(mode_of(real)):
            return None
        target = os.readlink(real)
        if not entry.startswith("/proc/"):
            return target
        if not target.startswith("/") or target.endswith(" (deleted)"):
            return None
        return target if self._layer.is_written(target) else self._layer.path_of(target)


def opened_file(thread: int, descriptor: int) -> str:
    """Return the real path of what a thread has open, or of its working folder."""
    try:
        return os.readlink(f"/proc/{thread}/cwd" if descriptor == AT_FDCWD else f"/proc/{thread}/fd/{descriptor}")
    except FileNotFoundError:
        raise OSError(errno.EBADF, "no such descriptor") from None


def _entry(folder: str, name: str) -> str:
    if name in ("", "."):
        return folder
    if name == "..":
        return os.path.dirname(folder)
    return f"{folder.rstrip('/')}/{name}"
