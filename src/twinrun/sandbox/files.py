"""Answer the calls that name a file."""

import errno
import os
import shutil
import stat
import struct
from typing import NamedTuple

from twinrun.sandbox.calls import (
    AT_FDCWD,
    AT_REMOVEDIR,
    AT_SYMLINK_FOLLOW,
    AT_SYMLINK_NOFOLLOW,
    Place,
    Signature,
)
from twinrun.sandbox.layer import Layer, mode_of
from twinrun.sandbox.policy import Policy
from twinrun.sandbox.resolver import Resolver, opened_file
from twinrun.sandbox.tracer import Answer, Call, Rewrite

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_EXCLUSIVE = os.O_CREAT | os.O_EXCL
_RENAME_NOREPLACE = 1
_MTIME_IN_STAT = 88  # offsets in bytes
_MTIME_IN_STATX = 112
_MOST_BYTES_COPIED_FOR_AN_ATTRIBUTE = 100_000  # enough for `chmod +x run.sh`, and for a file that `touch` stamps


class Target(NamedTuple):
    """The file that one of a call's paths means."""

    position: int  # of the argument
    spelling: str
    path: str
    real: str | None
    is_diverted: bool


class Files:
    def __init__(self, layer: Layer, resolver: Resolver, policy: Policy) -> None:
        self._layer = layer
        self._resolver = resolver
        self._statx = policy.calls.get("statx")

    def look(self, call: Call, signature: Signature) -> Answer:
        target = self._target_to_read(call, signature)
        return target and _as_it_is(target)

    def stat(self, call: Call, signature: Signature) -> Answer:
        """Python finds a module that the run has just written only if its folder's time has changed."""
        target = self._target_to_read(call, signature)
        if target is None:
            return None
        changed_at = self._layer.changed_at.get(target.path)
        if not changed_at or not stat.S_ISDIR(mode_of(target.real)):
            return _as_it_is(target)
        offset = _MTIME_IN_STATX if call.number == self._statx else _MTIME_IN_STAT

        def set_time() -> int:
            call.write(call.argument(signature.buffer) + offset, struct.pack("qq", *divmod(changed_at, 10**9)))
            return 0

        return Rewrite(_pointed(target, target.real), after=set_time)

    def execute(self, call: Call, signature: Signature) -> Answer:
        """Of a script, the kernel reads just the first line. Its path becomes `$0`, so it stays if that line does."""
        target = self._target_to_read(call, signature)
        if target is None or not target.is_diverted:
            return None
        as_spelled = os.path.join(f"/proc/{call.thread}/cwd", target.spelling)
        interpreter = _interpreter_line(target.real)
        if interpreter and interpreter == _interpreter_line(as_spelled) and signature.place.descriptor is None:
            return None
        return _as_it_is(target)

    def open(self, call: Call, signature: Signature) -> Answer:
        flags = _flags(call, signature)
        if flags & os.O_PATH:
            flags &= os.O_NOFOLLOW
        only_reads = not flags & (_WRITING | os.O_CREAT)
        if only_reads and self._layer.is_empty:
            return None
        is_exclusive = flags & _EXCLUSIVE == _EXCLUSIVE
        target = self._target(call, signature.place, follow=not (is_exclusive or flags & os.O_NOFOLLOW))
        if target is None or only_reads or self._layer.is_shared(target.path):
            return target and _as_it_is(target)
        mode = mode_of(target.real)
        if flags & os.O_TMPFILE == os.O_TMPFILE and stat.S_ISDIR(mode):
            return Rewrite(_pointed(target, self._layer.upper_folder(target.path)))
        if is_exclusive or (not mode and flags & os.O_CREAT):
            return Rewrite(_pointed(target, self._layer.for_creating(target.path)))
        if not flags & _WRITING:
            return _as_it_is(target)
        return self._write(target, keep_content=not flags & os.O_TRUNC)

    def truncate(self, call: Call, signature: Signature) -> Answer:
        target = self._target(call, signature.place, follow=True)
        if target is None or self._layer.is_shared(target.path):
            return target and _as_it_is(target)
        return self._write(target, keep_content=True)

    def create(self, call: Call, signature: Signature) -> Answer:
        target = self._target(call, signature.place, follow=False)
        return target and Rewrite(_pointed(target, self._to_create(target)))

    def set_attribute(self, call: Call, signature: Signature) -> Answer:
        """Landlock does not cover these. A new owner, mode or time for a folder or a large file is not worth a copy."""
        target = self._target(call, signature.place, _follows(call, signature))
        if target is None:
            real = opened_file(call.thread, _descriptor(call, signature.place))
            is_users = real.startswith("/") and not self._layer.is_written(real) and not self._layer.is_shared(real)
            return 0 if is_users else None
        mode = mode_of(target.real)
        if not target.real or not mode or self._layer.is_shared(target.path) or self._layer.is_written(target.real):
            return _as_it_is(target)
        if stat.S_ISREG(mode) and os.path.getsize(target.real) <= _MOST_BYTES_COPIED_FOR_AN_ATTRIBUTE:
            return Rewrite(_pointed(target, self._layer.for_writing(target.path, keep_content=True)))
        return 0

    def remove(self, call: Call, signature: Signature) -> Answer:
        target = self._entry_to_take(call, signature.place)
        if self._layer.is_shared(target.path):
            return _as_it_is(target)
        self._layer.remove(target.path, as_folder=bool(_flags(call, signature) & AT_REMOVEDIR))
        return 0

    def rename(self, call: Call, signature: Signature) -> Answer:
        old = self._entry_to_take(call, signature.place)
        new = self._entry_to_take(call, signature.destination)
        old_is_shared = self._layer.is_shared(old.path)
        new_is_shared = self._layer.is_shared(new.path)
        if old_is_shared and new_is_shared:
            return Rewrite(_pointed(old, old.real) | _pointed(new, new.real))
        flags = _flags(call, signature)
        if flags & ~_RENAME_NOREPLACE:
            raise OSError(errno.EINVAL, "as on a file system that cannot exchange two files")
        if flags and mode_of(new.real):
            raise OSError(errno.EEXIST, "it is not to be replaced")
        if old_is_shared or new_is_shared:
            self._move_across(old, new)
        else:
            self._layer.rename(old.path, new.path)
        return 0

    def link(self, call: Call, signature: Signature) -> Answer:
        flags = _flags(call, signature)
        old = self._target(call, signature.place, follow=bool(flags & AT_SYMLINK_FOLLOW))
        new = self._target(call, signature.destination, follow=False)
        if old is None or new is None:
            raise OSError(errno.ENOENT, "as for a process that may not link a descriptor")
        if self._layer.is_shared(old.path) or self._layer.is_written(old.real or ""):
            return Rewrite(_pointed(old, old.real) | _pointed(new, self._to_create(new)))
        if self._layer.is_shared(new.path):
            raise OSError(errno.EXDEV, "the cache would get a way to the user's file")
        self._layer.link(old.path, new.path)
        return 0

    def getcwd(self, call: Call, signature: Signature) -> Answer:
        real = opened_file(call.thread, AT_FDCWD)
        path = self._layer.path_of(real)
        if path == real or real.endswith(" (deleted)"):
            return None
        result = os.fsencode(path) + b"\0"
        if len(result) > call.argument(1):
            raise OSError(errno.ERANGE, "the buffer is too small")
        call.write(call.argument(0), result)
        return len(result)

    def _target_to_read(self, call: Call, signature: Signature) -> Target | None:
        if self._layer.is_empty:
            return None
        target = self._target(call, signature.place, _follows(call, signature))
        if target and target.spelling.endswith("/"):  # that follows a link in any case
            return self._target(call, signature.place, follow=True)
        return target

    def _target(self, call: Call, place: Place, follow: bool) -> Target | None:
        """Return None if the call has no path, and so means its descriptor."""
        if place.path is None or not (address := call.argument(place.path)):
            return None
        if not (spelling := call.read_path(address)):
            return None
        found = self._resolver.resolve(call.thread, _descriptor(call, place), spelling, follow)
        return Target(place.path, spelling, found.path, found.real, found.is_diverted)

    def _entry_to_take(self, call: Call, place: Place) -> Target:
        """Return an entry that is about to be removed, moved or replaced."""
        target = self._target(call, place, follow=False)
        if target is None:
            raise OSError(errno.ENOENT, "the path is empty")
        if target.spelling.rstrip("/").rpartition("/")[2] in ("", ".", ".."):
            raise OSError(errno.EINVAL, "that is no entry of a folder")
        mode = mode_of(target.real)
        if mode and target.spelling.endswith("/") and not stat.S_ISDIR(mode):
            raise OSError(errno.ENOTDIR, "only a folder's path ends so")
        if stat.S_ISDIR(mode) or stat.S_ISLNK(mode):
            self._resolver.forget()
        return target

    def _to_create(self, target: Target) -> str:
        return target.path if self._layer.is_shared(target.path) else self._layer.for_creating(target.path)

    def _write(self, target: Target, keep_content: bool) -> Answer:
        mode = mode_of(target.real)
        if not target.real or not mode or stat.S_ISDIR(mode) or stat.S_ISLNK(mode):
            return _as_it_is(target)  # for the kernel to refuse
        if not os.access(target.real, os.W_OK):
            raise OSError(errno.EACCES, "as outside the sandbox")
        if not stat.S_ISREG(mode) and not self._layer.is_written(target.real):
            raise self._layer.refusal(target.path, "it is a pipe or a device that leads out of the run")
        return Rewrite(_pointed(target, self._layer.for_writing(target.path, keep_content)))

    def _move_across(self, old: Target, new: Target) -> None:
        """Move a file between the layer and a cache, as libraries do with a finished download."""
        if not old.real or not (mode := mode_of(old.real)):
            raise OSError(errno.ENOENT, "there is nothing to move")
        is_runs_own = self._layer.is_shared(old.path) or self._layer.is_written(old.real)
        if not stat.S_ISREG(mode) or not is_runs_own:
            raise OSError(errno.EXDEV, "as between two disks, where programs copy instead")
        if self._layer.is_shared(new.path):
            draft = f"{new.path}.{os.getpid()}"  # other runs must not find half of it
            os.replace(shutil.copy2(old.real, draft), new.path)
            self._layer.remove(old.path, as_folder=False)
            return
        if mode_of(new.real):
            self._layer.remove(new.path, as_folder=False)
        shutil.move(old.real, self._layer.for_creating(new.path))


def _as_it_is(target: Target) -> Answer:
    return Rewrite(_pointed(target, target.real)) if target.is_diverted else None


def _pointed(target: Target, real: str | None) -> dict[int, int | bytes]:
    """Return the argument that leads the kernel to a real file. A closing slash demands a folder, so it stays."""
    if real is None:
        raise OSError(errno.ENOENT, "the run has removed it")
    slash = "/" if target.spelling.endswith(("/", "/.")) else ""
    return {target.position: os.fsencode(real + slash)}


def _flags(call: Call, signature: Signature) -> int:
    return signature.implied_flags if signature.flags is None else call.small_argument(signature.flags)


def _follows(call: Call, signature: Signature) -> bool:
    return signature.follows and not _flags(call, signature) & AT_SYMLINK_NOFOLLOW


def _descriptor(call: Call, place: Place) -> int:
    return AT_FDCWD if place.descriptor is None else call.small_argument(place.descriptor)


def _interpreter_line(real: str | None) -> bytes | None:
    if not real or not os.path.isfile(real) or not os.access(real, os.R_OK | os.X_OK):
        return None
    with open(real, "rb") as file:
        line = file.readline(256)
    return line if line.startswith(b"#!") else None
