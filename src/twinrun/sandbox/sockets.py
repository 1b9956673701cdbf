"""Answer the calls that name a socket's address: a file, or a host that an offline run must not reach."""

import errno
import ipaddress
import os
import socket
import struct
from functools import cache

from twinrun.sandbox.calls import AT_FDCWD, Signature
from twinrun.sandbox.layer import Layer
from twinrun.sandbox.policy import Policy
from twinrun.sandbox.resolver import Resolver
from twinrun.sandbox.tracer import Answer, Call, Rewrite

_FAMILY = struct.Struct("H")
_HOST_IN_ADDRESS: dict[int, slice] = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}
_MOST_ADDRESS_BYTES = 128
_MESSAGE = struct.Struct("PI52x")  # struct mmsghdr, which begins as msghdr does: with the address and its length


class Sockets:
    def __init__(self, layer: Layer, resolver: Resolver, policy: Policy) -> None:
        self._layer = layer
        self._resolver = resolver
        self._policy = policy
        self._folders: dict[int, int] = {}  # our descriptor for each folder with a socket, by its inode
        self._refused: set[str] = set()

    def bind(self, call: Call, signature: Signature) -> Answer:
        if not (spelling := _file_in(_address(call, signature))):
            return None
        found = self._resolver.resolve(call.thread, AT_FDCWD, spelling, follow=False)
        if self._layer.is_shared(found.path):
            return self._to_file(signature, found.path) if found.is_diverted else None
        if self._layer.mode(found.path):
            raise OSError(errno.EADDRINUSE, "the file exists")
        return self._to_file(signature, self._layer.for_creating(found.path))

    def connect(self, call: Call, signature: Signature) -> Answer:
        address = _address(call, signature)
        self._check_host(address)
        if not (spelling := _file_in(address)):
            return None
        found = self._resolver.resolve(call.thread, AT_FDCWD, spelling, follow=True)
        if not found.real:
            raise OSError(errno.ENOENT, "the run has removed it")
        return self._to_file(signature, found.real) if found.is_diverted else None

    def send(self, call: Call, signature: Signature) -> Answer:
        count = call.small_argument(2) if call.number == self._policy.calls["sendmmsg"] else 1
        for number in range(count):
            header = call.read(call.argument(1) + number * _MESSAGE.size, _MESSAGE.size)
            address, length = _MESSAGE.unpack(header.ljust(_MESSAGE.size))
            if address:
                self._check_host(call.read(address, min(length, _MOST_ADDRESS_BYTES)))
        return None

    def _check_host(self, address: bytes) -> None:
        place = _HOST_IN_ADDRESS.get(_family(address))
        if self._policy.network or place is None or len(address) < place.stop:
            return
        host = ipaddress.ip_address(address[place])
        host = getattr(host, "ipv4_mapped", None) or host
        if _is_this_machine(host):
            return
        if str(host) not in self._refused:
            self._refused.add(str(host))
            self._policy.report("offline", str(host))
        raise OSError(errno.ENETUNREACH, "the run is offline")

    def _to_file(self, signature: Signature, real: str) -> Rewrite:
        """An address holds 107 bytes, which a path in the layer may pass. So go through a descriptor of its folder."""
        folder, name = os.path.split(real)
        inode = os.stat(folder).st_ino
        if inode not in self._folders:
            self._folders[inode] = os.open(folder, os.O_PATH)
        short = f"/proc/{os.getpid()}/fd/{self._folders[inode]}/{name}"
        address = _FAMILY.pack(socket.AF_UNIX) + os.fsencode(short)
        return Rewrite({signature.buffer: address, signature.buffer + 1: len(address)})


def _address(call: Call, signature: Signature) -> bytes:
    length = call.small_argument(signature.buffer + 1)
    return call.read(call.argument(signature.buffer), max(0, min(length, _MOST_ADDRESS_BYTES)))


def _family(address: bytes) -> int:
    family: int = _FAMILY.unpack_from(address.ljust(_FAMILY.size, b"\0"))[0]
    return family


def _file_in(address: bytes) -> str:
    """Return "" for an address that is no file."""
    if _family(address) != socket.AF_UNIX:
        return ""
    return os.fsdecode(address[_FAMILY.size :].partition(b"\0")[0])


@cache
def _is_this_machine(host: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    """Gloo and NCCL join their ranks at the machine's outward address, to which it sends from that very one."""
    if host.is_loopback or host.is_unspecified:
        return True
    family = socket.AF_INET if host.version == 4 else socket.AF_INET6
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((str(host), 9))  # this sends nothing. It picks a route, and the address to send from
            return ipaddress.ip_address(probe.getsockname()[0]) == host
    except OSError:
        return False
