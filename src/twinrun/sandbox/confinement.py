"""Have the kernel restrict this process, and all that it starts, for good."""

import ctypes
import os
import struct
from collections.abc import Iterable

from twinrun.sandbox.libc import prctl, syscall

_PR_SET_SECCOMP = 22
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2
_INSTRUCTION_BYTES = 8

# From linux/landlock.h.
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_WRITE_FILE = 1 << 1
_CHANGE_ENTRIES = sum(
    1 << bit for bit in range(4, 14)
)  # remove or make each kind of file, or move it to another folder
_TRUNCATE = 1 << 14  # from version 3

_DEVICES = ("/dev", "/proc", "/sys")  # CUDA writes to the first two


def give_up_privileges() -> None:
    """Without this, only root may restrict itself. From here on, `sudo` does not work."""
    prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def load_filter(program: bytes) -> None:
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // _INSTRUCTION_BYTES, ctypes.addressof(instructions))
    prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, header, 0, 0)


def landlock_version() -> int:
    try:
        return syscall(_CREATE_RULESET, None, 0, _ASK_VERSION, 0)
    except OSError:
        return 0


def allow_writes_only_in(folders: Iterable[str]) -> None:
    """Do nothing before Linux 5.19, whose Landlock would forbid every move between two folders."""
    version = landlock_version()
    if version < 2:
        return
    to_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    everything = to_files | _CHANGE_ENTRIES
    attributes = struct.pack("=Q", everything)
    ruleset = syscall(_CREATE_RULESET, attributes, len(attributes), 0, 0)
    rights = dict.fromkeys(filter(os.path.isdir, _DEVICES), to_files) | dict.fromkeys(folders, everything)
    for folder, allowed in rights.items():
        descriptor = os.open(folder, os.O_PATH)
        syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, descriptor), 0)
        os.close(descriptor)
    syscall(_RESTRICT_SELF, ruleset, 0, 0, 0)
    os.close(ruleset)
