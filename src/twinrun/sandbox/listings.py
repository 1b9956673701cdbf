"""List a folder whose entries are partly the user's and partly the run's.

The supervisor writes the entries itself. It needs to know how far a listing has come, through every `dup`, rewind and
`close`, so it leaves that to the kernel: the process makes an `lseek` in place of its call, to a position that we
choose as a mark.
"""

import errno
import itertools
import os
import stat
import struct
from collections import deque

from twinrun.sandbox.calls import Signature
from twinrun.sandbox.layer import Layer
from twinrun.sandbox.policy import Policy
from twinrun.sandbox.resolver import opened_file
from twinrun.sandbox.tracer import Answer, Call, Rewrite

_FINISHED = 0x7ABC0000  # a position that every file system takes, and none is likely to give. Our other marks follow it
_HEADER = struct.Struct("QqHB")  # struct linux_dirent64, up to the name


class Listings:
    def __init__(self, layer: Layer, policy: Policy) -> None:
        self._layer = layer
        self._lseek = policy.calls["lseek"]
        self._hiding = {os.path.dirname(path) for path in policy.unlisted}
        self._marks = itertools.count(_FINISHED + 1)
        self._unread: dict[int, deque[bytes]] = {}  # by mark

    def list(self, call: Call, signature: Signature) -> Answer:
        descriptor = call.small_argument(0)
        folder = self._layer.path_of(opened_file(call.thread, descriptor))
        if self._layer.is_empty and folder not in self._hiding:
            return None
        position = _position(call.thread, descriptor)
        if position == _FINISHED:
            return 0
        if position in self._unread:
            records = self._unread.pop(position)
        elif not position and (folder in self._hiding or self._layer.has_other_entries(folder)):
            records = self._records(folder)
        else:
            return None  # also if the kernel began this listing before the folder changed

        filled = bytearray()
        while records and len(filled) + len(records[0]) <= call.small_argument(2):
            filled += records.popleft()
        if not filled:
            raise OSError(errno.EINVAL, "the buffer is too small")
        call.write(call.argument(1), bytes(filled))
        mark = _FINISHED
        if records:
            mark = next(self._marks)
            self._unread[mark] = records
        return Rewrite({1: mark, 2: os.SEEK_SET}, number=self._lseek, after=lambda: len(filled))

    def _records(self, folder: str) -> deque[bytes]:
        if not stat.S_ISDIR(self._layer.mode(folder)):
            raise OSError(errno.ENOENT, "the run has removed it")
        around = {".": self._layer.find(folder), "..": self._layer.find(os.path.dirname(folder))}
        records: deque[bytes] = deque()
        for name, real in (around | self._layer.entries(folder)).items():
            try:
                status = os.lstat(real or "")
            except FileNotFoundError:  # another program has just removed it
                continue
            records.append(_record(os.fsencode(name), status))
        return records


def _record(name: bytes, status: os.stat_result) -> bytes:
    length = (_HEADER.size + len(name) + 8) // 8 * 8  # the name ends in a zero, and the next record is aligned
    header = _HEADER.pack(status.st_ino, _FINISHED, length, stat.S_IFMT(status.st_mode) >> 12)
    return (header + name).ljust(length, b"\0")


def _position(thread: int, descriptor: int) -> int:
    with open(f"/proc/{thread}/fdinfo/{descriptor}", "rb", buffering=0) as file:
        return int(file.read(64).split()[1])  # it begins with "pos:"
