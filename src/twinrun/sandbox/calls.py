"""The system calls that the supervisor answers, and where each has its arguments."""

from dataclasses import dataclass
from enum import Enum, auto

AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW = 0x100
AT_REMOVEDIR = 0x200
AT_SYMLINK_FOLLOW = 0x400
AT_EMPTY_PATH = 0x1000


class Kind(Enum):
    LOOK = auto()
    STAT = auto()
    EXECUTE = auto()
    OPEN = auto()
    TRUNCATE = auto()
    CREATE = auto()
    SET_ATTRIBUTE = auto()
    REMOVE = auto()
    RENAME = auto()
    LINK = auto()
    LIST = auto()
    GETCWD = auto()
    BIND = auto()
    CONNECT = auto()
    SEND = auto()


@dataclass(frozen=True)
class Place:
    """The positions of the arguments that name a file: a path, and the descriptor at which a relative one starts."""

    path: int | None
    descriptor: int | None = None


@dataclass(frozen=True)
class Signature:
    kind: Kind
    place: Place = Place(path=0)
    destination: Place = Place(path=1)  # of a rename or a link
    follows: bool = True  # a link at the end of the path, unless the flags say otherwise
    flags: int | None = None  # the position of that argument
    implied_flags: int = 0  # for an old call that is a newer one with fixed flags
    buffer: int = 1  # the position of a result's or a socket address's memory


_AT = Place(descriptor=0, path=1)
_TO = Place(descriptor=2, path=3)
_DESCRIPTOR = Place(descriptor=0, path=None)
_CREAT = 0o1101  # O_WRONLY | O_CREAT | O_TRUNC

SIGNATURES = {
    "access": Signature(Kind.LOOK),
    "chdir": Signature(Kind.LOOK),
    "faccessat": Signature(Kind.LOOK, _AT),
    "faccessat2": Signature(Kind.LOOK, _AT, flags=3),
    "getxattr": Signature(Kind.LOOK),
    "inotify_add_watch": Signature(Kind.LOOK, Place(path=1)),
    "lgetxattr": Signature(Kind.LOOK, follows=False),
    "listxattr": Signature(Kind.LOOK),
    "llistxattr": Signature(Kind.LOOK, follows=False),
    "readlink": Signature(Kind.LOOK, follows=False),
    "readlinkat": Signature(Kind.LOOK, _AT, follows=False),
    "statfs": Signature(Kind.LOOK),
    "lstat": Signature(Kind.STAT, follows=False),
    "newfstatat": Signature(Kind.STAT, _AT, flags=3, buffer=2),
    "stat": Signature(Kind.STAT),
    "statx": Signature(Kind.STAT, _AT, flags=2, buffer=4),
    "execve": Signature(Kind.EXECUTE),
    "execveat": Signature(Kind.EXECUTE, _AT, flags=4),
    "creat": Signature(Kind.OPEN, implied_flags=_CREAT),
    "open": Signature(Kind.OPEN, flags=1),
    "openat": Signature(Kind.OPEN, _AT, flags=2),
    "truncate": Signature(Kind.TRUNCATE),
    "mkdir": Signature(Kind.CREATE),
    "mkdirat": Signature(Kind.CREATE, _AT),
    "mknod": Signature(Kind.CREATE),
    "mknodat": Signature(Kind.CREATE, _AT),
    "symlink": Signature(Kind.CREATE, Place(path=1)),
    "symlinkat": Signature(Kind.CREATE, Place(descriptor=1, path=2)),
    "chmod": Signature(Kind.SET_ATTRIBUTE),
    "chown": Signature(Kind.SET_ATTRIBUTE),
    "fchmod": Signature(Kind.SET_ATTRIBUTE, _DESCRIPTOR),
    "fchmodat": Signature(Kind.SET_ATTRIBUTE, _AT),
    "fchown": Signature(Kind.SET_ATTRIBUTE, _DESCRIPTOR),
    "fchownat": Signature(Kind.SET_ATTRIBUTE, _AT, flags=4),
    "fremovexattr": Signature(Kind.SET_ATTRIBUTE, _DESCRIPTOR),
    "fsetxattr": Signature(Kind.SET_ATTRIBUTE, _DESCRIPTOR),
    "futimesat": Signature(Kind.SET_ATTRIBUTE, _AT),
    "lchown": Signature(Kind.SET_ATTRIBUTE, follows=False),
    "lremovexattr": Signature(Kind.SET_ATTRIBUTE, follows=False),
    "lsetxattr": Signature(Kind.SET_ATTRIBUTE, follows=False),
    "removexattr": Signature(Kind.SET_ATTRIBUTE),
    "setxattr": Signature(Kind.SET_ATTRIBUTE),
    "utime": Signature(Kind.SET_ATTRIBUTE),
    "utimensat": Signature(Kind.SET_ATTRIBUTE, _AT, flags=3),
    "utimes": Signature(Kind.SET_ATTRIBUTE),
    "rmdir": Signature(Kind.REMOVE, implied_flags=AT_REMOVEDIR),
    "unlink": Signature(Kind.REMOVE),
    "unlinkat": Signature(Kind.REMOVE, _AT, flags=2),
    "rename": Signature(Kind.RENAME),
    "renameat": Signature(Kind.RENAME, _AT, _TO),
    "renameat2": Signature(Kind.RENAME, _AT, _TO, flags=4),
    "link": Signature(Kind.LINK),
    "linkat": Signature(Kind.LINK, _AT, _TO, flags=4),
    "getdents64": Signature(Kind.LIST),
    "getcwd": Signature(Kind.GETCWD),
    "bind": Signature(Kind.BIND),
    "connect": Signature(Kind.CONNECT),
    "sendto": Signature(Kind.CONNECT, buffer=4),
    "sendmmsg": Signature(Kind.SEND),
    "sendmsg": Signature(Kind.SEND),
}
SUBSTITUTES = ("lseek", "mmap")  # the supervisor has a process make these in place of its own call

# Other ways to name a file. Programs must expect a kernel without them, and then use the calls above. The newer ones
# have one number on all machines, and names that an older libseccomp does not know.
UNAVAILABLE: dict[str, int | None] = {
    "getdents": None,
    "open_by_handle_at": None,
    "io_uring_setup": 425,
    "openat2": 437,
    "fchmodat2": 452,
    "setxattrat": 463,
    "getxattrat": 464,
    "listxattrat": 465,
    "removexattrat": 466,
    "file_getattr": 468,
    "file_setattr": 469,
}
