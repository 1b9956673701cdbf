"""The files as one run sees them: the user's, under a layer of its own changes.

A *path* here is one as the run spells it, absolute and free of links. Its *upper* file is the run's own, at the same
path below the layer's top. Its *lower* file is the user's. The upper hides the lower, but two folders are merged.

The lower file is usually the path itself. An *origin* says otherwise, for an entry and all below it: that it is gone,
or that it is another real file. So removing or renaming copies nothing, however large the folder.
"""

import errno
import os
import shutil
import stat
import time

from twinrun.sandbox.policy import SHARED_MEMORY, Policy, as_prefixes

MOST_BYTES_COPIED = 10_000_000_000  # of one file that is opened for an update in place
_KERNEL = as_prefixes(["/dev", "/proc", "/sys"])
_SHARED_MEMORY = as_prefixes([SHARED_MEMORY])


class Layer:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._top = policy.top
        self._shared = as_prefixes([*policy.shared, *policy.own])
        self._tops = {policy.top: "", policy.given: "", policy.memory_top: SHARED_MEMORY}
        self._top_prefixes = as_prefixes(self._tops)
        self._origins: dict[str, dict[str, str | None]] = {}  # by folder and name
        self._moved_folders: dict[str, str] = {}  # the path of each real folder that has been renamed
        self._upper_folders: set[str] = set()  # some that are known to exist
        self.is_empty = not policy.origins
        self.changed_at: dict[str, int] = {}  # when a folder last gained or lost an entry, in nanoseconds
        for path, origin in policy.origins.items():
            self._set_origin(path, origin)
            if origin:
                self.upper_folder(os.path.dirname(path))

    # Reading.

    def is_shared(self, path: str) -> bool:
        """Whether the run uses the real file, as with a device or a library's cache."""
        within = path + "/"
        return within.startswith(self._shared) or (within.startswith(_KERNEL) and not within.startswith(_SHARED_MEMORY))

    def find(self, path: str) -> str | None:
        """Return the real path to read, which need not exist, or None for one that the run has removed."""
        if self.is_empty or self.is_shared(path):
            return path
        lower = self._lower(path)
        upper = self._upper(path)
        mode = mode_of(upper)
        # A merged folder is the lower one, so that it keeps its inode. `rm -r` checks that on its way back up.
        if not mode or (stat.S_ISDIR(mode) and stat.S_ISDIR(mode_of(lower))):
            return lower
        return upper

    def mode(self, path: str) -> int:
        return mode_of(self.find(path))

    def is_written(self, real: str) -> bool:
        """Whether a real file is the run's own."""
        return (real + "/").startswith(self._top_prefixes)

    def without_top(self, path: str) -> str:
        """The kernel may tell a process a path within the layer, as it does a script's own."""
        if self.is_written(path):
            top = next(top for top in self._tops if (path + "/").startswith(top + "/"))
            return self._tops[top] + path.removeprefix(top) or "/"
        return path

    def path_of(self, real: str) -> str:
        """Return the run's path for a real file or folder that it has open."""
        if self.is_written(real):
            return self.without_top(real)
        for folder in sorted(self._moved_folders, key=len, reverse=True):
            if (real + "/").startswith(folder + "/"):
                return self._moved_folders[folder] + real.removeprefix(folder)
        return real

    def has_other_entries(self, folder: str) -> bool:
        """Whether the real folder that `find` gives lists something else than the run should see."""
        if self.is_empty or self.is_shared(folder):
            return False
        return folder in self._origins or bool(mode_of(self._upper(folder)))

    def entries(self, folder: str) -> dict[str, str]:
        """Return the real path of each entry, in the order of the user's folder."""
        names = [name for real in (self._lower(folder), self._upper(folder)) for name in _names_in(real)]
        origins = self._origins.get(folder, {})
        paths = {name: os.path.join(folder, name) for name in (*names, *origins)}
        listed = {name: self.find(path) for name, path in paths.items() if path not in self._policy.unlisted}
        return {name: real for name, real in listed.items() if real}

    # Writing. A path that is returned lies in the layer, and its folder exists.

    def for_creating(self, path: str) -> str:
        if self.mode(path):
            raise _error(errno.EEXIST)
        self._begin_change(path)
        self.upper_folder(os.path.dirname(path))
        return self._upper(path)

    def for_writing(self, path: str, keep_content: bool) -> str:
        """Give the run its own copy of a file that exists."""
        real = self.find(path)
        upper = self._upper(path)
        if real is None or real == upper:
            return upper
        if keep_content:
            self._require_room(path, os.stat(real).st_size)
        self.upper_folder(os.path.dirname(path))
        try:
            if keep_content:
                shutil.copy2(real, upper)
            else:
                os.mknod(upper)
                shutil.copymode(real, upper)
        except OSError as error:
            if mode_of(upper):
                os.unlink(upper)
            raise self.refusal(path, f"it could not be copied: {error.strerror}") from None
        return upper

    def upper_folder(self, folder: str) -> str:
        self.is_empty = False
        upper = self._upper(folder)
        if folder not in self._upper_folders:
            os.makedirs(upper, exist_ok=True)
            self._upper_folders.add(folder)
        return upper

    def remove(self, path: str, as_folder: bool) -> None:
        self._check_removal(path, as_folder)
        self._begin_change(path)
        self._journal("rmdir" if as_folder else "unlink", path)
        self._discard(path)

    def rename(self, old: str, new: str) -> None:
        is_folder = stat.S_ISDIR(self._existing_mode(old))
        if old == new:
            return
        if new.startswith(old + "/"):
            raise _error(errno.EINVAL)
        if self.mode(new):
            self._check_removal(new, is_folder)
        self._begin_change(old)
        self._begin_change(new)
        self.upper_folder(os.path.dirname(new))
        if (old + "/").startswith(_SHARED_MEMORY) != (new + "/").startswith(_SHARED_MEMORY):
            raise _error(errno.EXDEV)
        self._journal("replace", old, new)
        self._discard(new)
        if mode_of(self._upper(old)):
            os.rename(self._upper(old), self._upper(new))
        if mode_of(lower := self._lower(old)):
            self._set_origin(new, lower)
        if is_folder:
            self._move_origins(old, new)
        self._discard(old)

    def link(self, old: str, new: str) -> None:
        """Give a file of the user's a second name. Nothing is copied, so a write to one will not reach the other."""
        if stat.S_ISDIR(self._existing_mode(old)):
            raise _error(errno.EPERM)
        self.for_creating(new)
        self._journal("link", old, new)
        self._set_origin(new, self.find(old))

    def refusal(self, path: str, why: str) -> OSError:
        """Return the error for a write that would have worked outside the sandbox."""
        self._policy.report("refused", path, why)
        return _error(errno.EACCES)

    def _upper(self, path: str) -> str:
        if (path + "/").startswith(_SHARED_MEMORY):
            return self._policy.memory_top + path.removeprefix(SHARED_MEMORY)
        return self._top + path

    def _lower(self, path: str) -> str | None:
        entry = path
        while entry and self._origins:
            folder, _, name = entry.rpartition("/")
            origins = self._origins.get(folder or "/")
            if origins and name in origins:
                origin = origins[name]
                return origin and origin + path.removeprefix(entry)
            entry = folder
        return path

    def _existing_mode(self, path: str) -> int:
        if not (mode := self.mode(path)):
            raise _error(errno.ENOENT)
        return mode

    def _check_removal(self, path: str, as_folder: bool) -> None:
        if stat.S_ISDIR(self._existing_mode(path)) != as_folder:
            raise _error(errno.ENOTDIR if as_folder else errno.EISDIR)
        if as_folder and self.entries(path):
            raise _error(errno.ENOTEMPTY)

    def _begin_change(self, path: str) -> None:
        """An entry is about to come or go, which takes the same rights as it would for real."""
        folder = os.path.dirname(path)
        if not os.access(self.find(folder) or "", os.W_OK | os.X_OK):
            raise _error(errno.EACCES)
        self.is_empty = False
        self.changed_at[folder] = time.time_ns()

    def _require_room(self, path: str, size: int) -> None:
        if size > min(MOST_BYTES_COPIED, shutil.disk_usage(self._top).free // 2):
            why = f"an update in place needs a copy of its {size / 1e9:,.1f} GB. If it is only read, open it read-only"
            raise self.refusal(path, why)

    def _discard(self, path: str) -> None:
        """Make an entry absent, whatever is there."""
        upper = self._upper(path)
        lower_mode = mode_of(self._lower(path))
        if stat.S_ISDIR(upper_mode := mode_of(upper)):
            os.rmdir(upper)
        elif upper_mode:
            os.unlink(upper)
        if lower_mode:
            self._set_origin(path, None)
        self._origins.pop(path, None)
        if path in self._upper_folders or stat.S_ISDIR(upper_mode):
            self._upper_folders.clear()

    def _set_origin(self, path: str, origin: str | None) -> None:
        folder, name = os.path.split(path)
        self._origins.setdefault(folder, {})[name] = origin
        if origin and stat.S_ISDIR(mode_of(origin)):
            self._moved_folders[origin] = path

    def _move_origins(self, old: str, new: str) -> None:
        self._upper_folders.clear()
        for folder in [folder for folder in self._origins if (folder + "/").startswith(old + "/")]:
            for name, origin in self._origins.pop(folder).items():
                self._set_origin(os.path.join(new + folder.removeprefix(old), name), origin)

    def _journal(self, function: str, *paths: str) -> None:
        if self._policy.journal and not (paths[0] + "/").startswith(_SHARED_MEMORY):
            self._policy.report("changed", function, *paths)


def mode_of(real: str | None) -> int:
    """Return 0 if there is no such entry. A link is not followed."""
    # An exception for each absent file would take as long as the rest of a call's answer.
    if not real or not os.access(real, os.F_OK, follow_symlinks=False):
        return 0
    return os.lstat(real).st_mode


def _names_in(real: str | None) -> list[str]:
    return os.listdir(real) if stat.S_ISDIR(mode_of(real)) else []


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
