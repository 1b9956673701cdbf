"""Send a process's file functions and imports to the mirror."""

import builtins
import errno
import fcntl
import functools
import importlib.util
import io
import os
import pkgutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from twinrun.recording.sandbox.mirror import Access, Mirror, is_library, is_stand_in, is_within

READ, INSPECT, MODIFY, OVERWRITE, REPLACE = Access
TWINRUN = str(Path(__file__).parents[2])


class PathArgument(NamedTuple):
    position: int
    name: str
    access: Access | Callable[..., Access]  # or a function of the call's arguments
    relative_to: str = "dir_fd"  # the argument that may give an open folder, at which a relative path starts


def _access_by_flags(path: object, flags: int = 0, *_: object, **__: object) -> Access:
    if flags & os.O_EXCL:
        return REPLACE
    return OVERWRITE if flags & os.O_TRUNC else MODIFY if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT) else READ


def _access_by_mode(file: object, mode: str = "r", *_: object, **__: object) -> Access:
    return REPLACE if "x" in mode else OVERWRITE if "w" in mode else MODIFY if "a" in mode or "+" in mode else READ


def _access_by_sharing(filename: object, shared: bool = False, *_: object, **__: object) -> Access:
    return MODIFY if shared else READ


_SOURCE, _DESTINATION = PathArgument(0, "src", REPLACE, "src_dir_fd"), PathArgument(1, "dst", REPLACE, "dst_dir_fd")
_OS_FUNCTIONS = {
    "open": [PathArgument(0, "path", _access_by_flags)],
    **{name: [PathArgument(0, "path", READ)] for name in ("access", "listdir", "statvfs", "listxattr", "getxattr")},
    **{name: [PathArgument(0, "path", MODIFY)] for name in ("chdir", "chmod", "chown", "utime", "truncate")},
    **{name: [PathArgument(0, "path", MODIFY)] for name in ("mkdir", "setxattr", "removexattr")},
    **{name: [PathArgument(0, "path", REPLACE)] for name in ("remove", "unlink", "rmdir", "mkfifo")},
    **{name: [_SOURCE, _DESTINATION] for name in ("rename", "replace")},
    "readlink": [PathArgument(0, "path", INSPECT)],
    "link": [_SOURCE._replace(access=MODIFY), _DESTINATION],  # a hard link to a real file would let writes through
    "symlink": [PathArgument(0, "src", INSPECT, ""), PathArgument(1, "dst", REPLACE)],
}
_busy = threading.local()


@contextmanager
def unredirected() -> Iterator[None]:
    """Let the sandbox's own code see the files as they are."""
    before, _busy.now = is_unredirected(), True
    try:
        yield
    finally:
        _busy.now = before


def is_unredirected() -> bool:
    return getattr(_busy, "now", False)


class Redirects:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._stat, self._scandir = os.stat, os.scandir
        self._has_torch = False

    def install(self) -> None:
        """This lasts as long as the process, which may still write after its recording has ended."""
        for name, arguments in _OS_FUNCTIONS.items():
            if hasattr(os, name):
                self._redirect(os, name, *arguments)
        self._redirect(io, "open", PathArgument(0, "file", _access_by_mode))
        builtins.open = io.open
        self._redirect(tempfile, "NamedTemporaryFile", PathArgument(6, "dir", MODIFY))  # it keeps the first os.unlink
        _replace(os, "stat", self.stat)
        _replace(os, "lstat", functools.partial(self.stat, follow_symlinks=False))
        _replace(os, "scandir", self.scandir)
        _replace(os.path, "realpath", functools.partial(_realpath, os.path.realpath))
        sys.addaudithook(self._check)
        _ProjectImports(self._mirror).install()
        self._redirect_torch()

    def stat(self, path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> os.stat_result:
        """A stand-in passes for what it stands for. So `realpath` stays in the mirror, and `rmtree` accepts it."""
        if not is_unredirected() and not isinstance(path, int):
            path = self._locate(path, READ if follow_symlinks else INSPECT, dir_fd)
            with unredirected():
                follow_symlinks = follow_symlinks or is_stand_in(os.fsdecode(path))
        return self._stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)

    def scandir(self, path: Any = ".") -> Any:
        if is_unredirected():
            return self._scandir(path)
        path = "." if path is None else path
        located = self._locate(_path_of(path) if isinstance(path, int) else path, READ)
        with unredirected():
            is_mirrored = is_within(os.path.realpath(os.fsdecode(located)), self._mirror.top)
        if not is_mirrored:
            return self._scandir(path)
        with self._scandir(located) as entries, unredirected():
            return _Listing([_Entry(entry, "" if isinstance(path, int) else path) for entry in entries])

    def _redirect_torch(self) -> None:
        """These open their files in C++. Until torch has defined them, each audited call tries again."""
        torch: Any = sys.modules.get("torch")
        if self._has_torch or "UntypedStorage" not in getattr(torch, "__dict__", ()):
            return
        self._has_torch = True
        self._redirect(torch._C.PyTorchFileWriter, "__init__", PathArgument(1, "", OVERWRITE))
        self._redirect(torch._C.PyTorchFileReader, "__init__", PathArgument(1, "", READ))
        self._redirect(torch._C.ScriptModule, "save", PathArgument(1, "filename", OVERWRITE))
        self._redirect(torch._C.ScriptFunction, "save", PathArgument(1, "filename", OVERWRITE))
        self._redirect(torch._C, "import_ir_module", PathArgument(1, "", READ))
        self._redirect(torch.UntypedStorage, "from_file", PathArgument(0, "filename", _access_by_sharing))

    def _redirect(self, owner: Any, name: str, *arguments: PathArgument) -> None:
        original = getattr(owner, name)

        def redirected(*args: Any, **kwargs: Any) -> Any:
            values = list(args)
            for position, keyword, access, relative_to in () if is_unredirected() else arguments:
                how = access if isinstance(access, Access) else access(*args, **kwargs)
                if position < len(values):
                    values[position] = self._locate(values[position], how, kwargs.get(relative_to))
                elif keyword in kwargs:
                    kwargs[keyword] = self._locate(kwargs[keyword], how, kwargs.get(relative_to))
            return original(*values, **kwargs)

        is_method = isinstance(owner, type) and arguments[0].position == 1
        _replace(owner, name, redirected, is_method)

    def _locate(self, path: Any, access: Access, folder: int | None = None) -> Any:
        """What is no path, such as a descriptor or a buffer, comes back as it is."""
        if not isinstance(path, str | bytes | os.PathLike):
            return path
        with unredirected():
            text = os.fsdecode(path)
            located = self._mirror.locate(text if folder is None else os.path.join(_path_of(folder), text), access)
        return path if located == text else os.fsencode(located) if isinstance(path, bytes) else located

    def _check(self, event: str, arguments: tuple[Any, ...]) -> None:
        """An audit hook, for the writes that bypass the functions above, as `io.FileIO` and SQLite do.

        It can make the mirror ready, but it cannot change a path. So it refuses one that ends at a real file.
        """
        if event not in _AUDITED or is_unredirected():
            return
        self._redirect_torch()
        for path, access in _AUDITED[event](*arguments):
            if access.writes and self._locate(path, access) is not path:
                raise PermissionError(errno.EACCES, "twinrun lets no trial write there; use a relative path", path)


_AUDITED: dict[str, Callable[..., list[tuple[Any, Access]]]] = {
    "open": lambda path, mode, flags: [(path, _access_by_flags(path, flags))],
    "os.mkdir": lambda path, *_: [(path, MODIFY)],
    "os.remove": lambda path, *_: [(path, REPLACE)],
    "os.rename": lambda source, destination, *_: [(source, REPLACE), (destination, REPLACE)],
    "sqlite3.connect": lambda path: [(os.fsdecode(path).removeprefix("file:").partition("?")[0], MODIFY)],
}


class _Function:
    """Unlike a Python function, and like the built-in that it replaces, it does not become a method in a class."""

    def __init__(self, function: Callable[..., Any], original: Any, name: str) -> None:
        functools.update_wrapper(self, original)
        self._function, self._name = function, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._name,)


def _replace(owner: Any, name: str, function: Callable[..., Any], is_method: bool = False) -> None:
    original = getattr(owner, name)
    replacement = function if is_method else _Function(function, original, f"{owner.__name__}:{name}")
    setattr(owner, name, replacement)
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if not is_method and original in able:  # shutil looks its functions up in these
            able.add(replacement)


def _realpath(realpath: Callable[..., Any], path: Any, **options: Any) -> Any:
    """`inspect` resolves the file of every loaded module, again and again, and those need no redirection."""
    with unredirected() if is_library(os.fsdecode(path)) else nullcontext():
        return realpath(path, **options)


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    with unredirected():
        return os.readlink(f"/proc/self/fd/{descriptor}")


class _Entry:
    """An os.DirEntry of the mirror. A stand-in passes for what it stands for, or `os.walk` would not enter it."""

    def __init__(self, entry: "os.DirEntry[Any]", folder: Any) -> None:
        self._entry, self.inode = entry, entry.inode
        self.name, self.path = entry.name, os.path.join(folder, entry.name)
        self._is_stand_in = entry.is_symlink() and is_stand_in(os.fsdecode(entry.path))

    def __fspath__(self) -> Any:
        return self.path

    def is_symlink(self) -> bool:
        return self._entry.is_symlink() and not self._is_stand_in

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._entry.is_dir(follow_symlinks=follow_symlinks or self._is_stand_in)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._entry.is_file(follow_symlinks=follow_symlinks or self._is_stand_in)

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._entry.stat(follow_symlinks=follow_symlinks or self._is_stand_in)


class _Listing(io.IOBase):
    """What `os.scandir` returns: an iterator that can be closed, and used in a `with`."""

    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> Any:
        return next(self._entries)


class _ProjectImports:
    """Import from the copy what would come from the checkout, by an editable install or by an absolute path."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror

    def install(self) -> None:
        sys.path_hooks.insert(0, self._finder_for)
        sys.path_importer_cache.clear()
        sys.meta_path.insert(0, self)

    def _finder_for(self, folder: str) -> Any:
        """Serve a folder that is on the module search path."""
        if (copy := self._in_copy(folder)) == folder:
            raise ImportError("not in the project")
        return pkgutil.get_importer(copy)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Serve a package that another finder knows by its place, as those of setuptools' editable installs do."""
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.has_location and spec.origin and (copy := self._in_copy(spec.origin)) != spec.origin:
                    return importlib.util.spec_from_file_location(name, copy)
                return spec
        return None

    def _in_copy(self, path: str) -> str:
        if is_library(path) or is_within(path, TWINRUN):  # the recorder must be of one version
            return path
        with unredirected():
            return self._mirror.in_copy(path)
