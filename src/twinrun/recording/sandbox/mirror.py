"""Decide which file a path means inside the sandbox, and copy a real file or folder before it is written to.

A *stand-in* is a link in the mirror to a real file or folder that has not been written to. When a folder's stand-in
gives way, the new folder holds a stand-in for each entry, so only the files that are changed in place are ever copied.

Paths are strings here: this code runs at every `open`, and pathlib would drop the mark of a stand-in.
"""

import errno
import fcntl
import os
import shutil
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from os import path as paths

from twinrun.recording.sandbox.settings import SCRATCH, Settings

_MARK = "/."  # a stand-in's target starts with it. The system ignores it, and it tells them from the user's own links
_STANDARD_LIBRARY = paths.realpath(sysconfig.get_path("stdlib"))
_SYSTEM = ("/dev/", "/proc/", "/sys/")
_CACHES = ("~/.cache", "~/.triton", "~/Library/Caches")
_CACHE_VARIABLES = (
    *("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE"),
    *("TORCH_HOME", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"),
)


class Access(Enum):
    READ = auto()
    INSPECT = auto()  # read a link itself, as lstat does
    MODIFY = auto()
    OVERWRITE = auto()  # the old content is not needed, so it is not copied
    REPLACE = auto()  # create, rename or remove an entry. If it is a link, it is not followed

    @property
    def writes(self) -> bool:
        return self not in (Access.READ, Access.INSPECT)

    @property
    def follows_links(self) -> bool:
        return self not in (Access.INSPECT, Access.REPLACE)


def link_stand_in(link: str | os.PathLike[str], real: str | os.PathLike[str]) -> None:
    os.symlink(_MARK + os.fspath(real), link)


def link_to_mirror(link: str | os.PathLike[str], target: str, top: str | os.PathLike[str]) -> None:
    """Copy one of the user's links. A relative one already leads to the right place in the mirror."""
    os.symlink(os.fspath(top) + target if paths.isabs(target) else target, link)


def link_entries(folder: str | os.PathLike[str], real: str, top: str | os.PathLike[str]) -> None:
    """Make a folder that holds a stand-in for each entry of a real one."""
    os.mkdir(folder)
    for entry in os.scandir(real) if os.access(real, os.R_OK) else ():
        if entry.is_symlink():
            link_to_mirror(paths.join(folder, entry.name), os.readlink(entry), top)
        else:
            link_stand_in(paths.join(folder, entry.name), entry)


def is_stand_in(path: str) -> bool:
    return _target(path).startswith(_MARK + "/")


def is_library(path: str) -> bool:
    return "/site-packages/" in f"{path}/" or "/dist-packages/" in f"{path}/" or is_within(path, _STANDARD_LIBRARY)


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


class Mirror:
    def __init__(self, settings: Settings) -> None:
        self.top, self._roots = settings.top, settings.roots
        # Below these paths, what the mirror lacks does not exist. Each path that this process removes is added.
        self._complete = set(settings.roots)
        temporary = [paths.realpath(folder) for folder in ("/tmp", "/var/tmp", os.environ.get("TMPDIR") or "/tmp")]
        caches = [*map(paths.expanduser, _CACHES), *filter(None, map(os.environ.get, _CACHE_VARIABLES))]
        own = [*settings.roots, *settings.linked]
        # A project in /tmp/work/project has its surroundings in /tmp/work, and those are no cache.
        own += [_entry_of(folder, path) for folder in temporary for path in own if is_within(path, folder)]
        # Whether writes go to the real folder. The nearest folder around a path decides.
        self._is_shared = dict.fromkeys(map(paths.realpath, [*_SYSTEM, *temporary, *caches]), True)
        self._is_shared |= dict.fromkeys(own, False) | {settings.out: True}

    def real(self, path: str) -> str:
        """Return the user's path for one in the mirror."""
        return path.removeprefix(self.top) or "/" if is_within(path, self.top) else path

    def is_shared(self, path: str) -> bool:
        """Whether all runs use the real file at this absolute path, as with devices and the libraries' caches."""
        if is_library(path):
            return True
        return next((self._is_shared[folder] for folder in _upwards(path) if folder in self._is_shared), False)

    def in_copy(self, path: str) -> str:
        """Return the copy's path for one in the project, and any other path as it is."""
        real = paths.realpath(path)
        is_copied = any(is_within(real, root) for root in self._roots) and not self.is_shared(real)
        return self.top + real if is_copied else path

    def locate(self, path: str, access: Access) -> str:
        """Return the path to use in place of this one. For a write, the mirror is made ready first."""
        try:
            return self._locate(path, access)
        except RecursionError:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path) from None

    def _locate(self, path: str, access: Access) -> str:
        absolute = path if paths.isabs(path) else paths.join(os.getcwd(), path)
        is_mirrored = is_within(normal := paths.normpath(absolute), self.top)
        if not path or is_library(normal) or normal.startswith(_SYSTEM):
            return path
        if access is Access.READ and paths.basename(normal) == SCRATCH:
            # The mirror holds itself, so a script that searches through its folders would never come to an end.
            os.makedirs(empty := f"{self.top}/.empty", exist_ok=True)
            return empty
        if access.writes:
            with self._locked():
                return self._prepare(absolute, access, is_mirrored) or path
        if is_mirrored and "/.." not in path.lstrip("./"):  # from a stand-in, ".." would lead to the real folder
            return path
        real = self._resolve(self.real(absolute), access)
        return path if self.is_shared(real) or (current := self._current(real)) == absolute else current

    def _current(self, real: str) -> str:
        """Return where the run's version of a file is. The mirror may lack a folder that is mounted on demand."""
        if self.is_shared(real) or not (paths.lexists(self.top + real) or self._is_complete(real)):
            return real
        return self.top + real

    def _is_complete(self, real: str) -> bool:
        return not self._complete.isdisjoint(_upwards(real))

    def _resolve(self, path: str, access: Access) -> str:
        """Return the user's path without links, going by the run's version of each."""
        folder, name = paths.split(path)
        if folder == path:
            return "/"
        folder = self._resolve(folder, Access.READ)
        if name == "..":
            os.stat(self._current(folder) + "/")  # raises as the system would, if there is no such folder
        current = self._current(entry := paths.normpath(paths.join(folder, name)))
        if access.follows_links and not is_stand_in(current) and (target := _target(current)):
            return self._resolve(paths.join(folder, self.real(target)), access)
        return entry

    def _prepare(self, path: str, access: Access, is_mirrored: bool) -> str | None:
        """Make the mirror ready for a write. Return the path to write to, or None if the given one will do."""
        end, moved = self._unshare(path, access) if is_mirrored else path, None
        if not (is_mirrored and is_within(end, self.top)):
            if self.is_shared(real := self.real(self._resolve(end, access))):
                return None
            if paths.isdir(folder := paths.dirname(real)) and self._current(folder) == folder:
                os.makedirs(self._unshare(self.top + folder, Access.MODIFY), exist_ok=True)
            end = moved = self._unshare(self.top + real, access)
        if access is Access.REPLACE and paths.lexists(self.real(end)):
            self._complete.add(self.real(end))
        return moved

    def _unshare(self, path: str, access: Access) -> str:
        """Follow a path as the system does, and replace each stand-in on the way. Return where it ends."""
        folder, name = paths.split(path)
        if folder == path:
            return "/"
        entry = paths.normpath(paths.join(self._unshare(folder, Access.MODIFY), name))
        if is_stand_in(entry):
            if access.follows_links or paths.isdir(entry):  # a file need not be copied to be moved or removed
                self._copy(_target(entry).removeprefix(_MARK), entry, access)
        elif access.follows_links and (target := _target(entry)):
            return self._unshare(paths.join(paths.dirname(entry), target), access)
        return entry

    def _copy(self, real: str, stand_in: str, access: Access) -> None:
        """The copy is made aside, so that other processes of the run never see half of it."""
        if paths.exists(real) and not (paths.isdir(real) or paths.isfile(real)):
            return  # a device, a pipe or a socket
        draft = f"{self.top}.draft-{os.getpid()}-{time.time_ns()}"
        if paths.isdir(real):
            link_entries(draft, real, self.top)
        elif access is Access.MODIFY and paths.isfile(real):
            shutil.copy2(real, draft)
        elif paths.isfile(real):
            open(draft, "wb").close()
        os.unlink(stand_in)
        if paths.exists(draft):
            os.rename(draft, stand_in)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The ranks of a distributed run all make their folders at once."""
        with open(f"{self.top}.lock", "wb") as lock:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:
                with suppress(OSError):
                    fcntl.flock(lock, fcntl.LOCK_UN)  # closing would not do it, if another thread has forked since


def _target(path: str) -> str:
    """Return where a link leads, or "" if it is no link."""
    try:
        return os.readlink(path)
    except OSError:
        return ""


def _upwards(path: str) -> Iterator[str]:
    """Yield an absolute path, and each folder around it but "/"."""
    while path.strip("/"):
        yield path
        path = paths.dirname(path)


def _entry_of(folder: str, path: str) -> str:
    """Return the entry of a folder below which a path lies."""
    return paths.normpath(paths.join(folder, paths.relpath(path, folder).partition("/")[0]))
