"""Follow every thread of a run by ptrace, and change the calls at which the filter stops them."""

import errno
import mmap
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from twinrun.sandbox.libc import ptrace
from twinrun.sandbox.registers import Registers
from twinrun.sandbox.waiting import Waiter

# From linux/ptrace.h.
_CONTINUE = 7
_CONTINUE_TO_END_OF_CALL = 24
_SEIZE = 0x4206
_LISTEN = 0x4208
_MARK_CALL_STOPS = 0x1
_FOLLOW_CHILDREN = 0x2 | 0x4 | 0x8
_STOP_AT_EXEC = 0x10
_STOP_AT_FILTER = 0x80
_KILL_IF_TRACER_DIES = 0x100000
_EXEC_EVENT = 4
_FILTER_EVENT = 7
_STOP_EVENT = 128
_END_OF_CALL = signal.SIGTRAP | 0x80

PATH_BYTES = 4096
_BUFFER_BYTES = 4 * PATH_BYTES  # two paths, each with the layer's folder before it


class Call:
    """A system call at which a thread is stopped."""

    def __init__(self, thread: int, registers: Registers) -> None:
        self.thread = thread
        self.number = registers.number
        self.argument = registers.argument

    def small_argument(self, position: int) -> int:
        """Return a C `int`, such as a descriptor. The register's upper half may hold anything."""
        return (self.argument(position) + 2**31) % 2**32 - 2**31

    def read(self, address: int, size: int) -> bytes:
        """Return fewer bytes if the mapping ends first."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        except OSError:
            raise OSError(errno.EFAULT, "no such memory") from None
        finally:
            os.close(memory)

    def read_path(self, address: int) -> str:
        path, end, _ = self.read(address, PATH_BYTES).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG, "the path has no end")
        return os.fsdecode(path)

    def write(self, address: int, content: bytes) -> None:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_WRONLY)
        try:
            os.pwrite(memory, content, address)
        finally:
            os.close(memory)


@dataclass(frozen=True)
class Rewrite:
    """Make the call with other arguments. Afterwards the thread finds its registers as it left them."""

    arguments: dict[int, int | bytes] = field(default_factory=dict)  # bytes are passed by their address
    number: int | None = None  # of another call, to make in its place
    after: Callable[[], int] | None = None  # runs if the call succeeds, and gives its result


# None: let the call go on. A number: skip the call, and return that. An OSError fails it.
Answer = Rewrite | int | None


def attach(child: int) -> None:
    options = _MARK_CALL_STOPS | _FOLLOW_CHILDREN | _STOP_AT_EXEC | _STOP_AT_FILTER | _KILL_IF_TRACER_DIES
    ptrace(_SEIZE, child, 0, options)


class Tracer:
    def __init__(self, answer: Callable[[Call], Answer], mmap_number: int) -> None:
        self._answer = answer
        self._mmap_number = mmap_number
        self._buffers: dict[int, int] = {}  # the address of our memory in each thread
        self._at_end_of_call: dict[int, Callable[[int], None]] = {}

    def follow(self, child: int) -> int:
        """Return the child's wait status, once it has ended."""
        waiter = Waiter()
        while True:
            thread, status = waiter.next_stop()
            if os.WIFSTOPPED(status):
                with suppress(ProcessLookupError, FileNotFoundError):  # it was killed in the meantime
                    self._on_stop(thread, os.WSTOPSIG(status), event=status >> 16)
            elif thread == child:
                return status
            else:
                self._forget(thread)

    def _on_stop(self, thread: int, stop_signal: int, event: int) -> None:
        delivered = 0
        if event == _FILTER_EVENT:
            self._on_call(thread)
        elif stop_signal == _END_OF_CALL:
            self._at_end_of_call.pop(thread)(Registers(thread).result)
        elif event == _EXEC_EVENT:
            self._forget(thread)
        elif event == _STOP_EVENT and stop_signal != signal.SIGTRAP:  # as by Ctrl-Z. It stays stopped until SIGCONT
            ptrace(_LISTEN, thread, 0, 0)
            return
        elif not event:
            delivered = stop_signal
        ptrace(_CONTINUE_TO_END_OF_CALL if thread in self._at_end_of_call else _CONTINUE, thread, 0, delivered)

    def _on_call(self, thread: int) -> None:
        registers = Registers(thread)
        call = Call(thread, registers)
        try:
            answer = self._answer(call)
        except OSError as error:
            answer = -(error.errno or errno.EIO)
        if isinstance(answer, int):
            registers.set_number(-1)
            registers.set_result(answer)
            registers.store()
        elif answer is None:
            return
        elif thread not in self._buffers and bytes in map(type, answer.arguments.values()):
            self._allocate(call, registers)
        else:
            self._rewrite(call, registers, answer)

    def _rewrite(self, call: Call, original: Registers, rewrite: Rewrite) -> None:
        def restore(result: int) -> None:
            original.set_result(rewrite.after() if rewrite.after and result >= 0 else result)
            original.store()

        self._substitute(call, rewrite)
        self._at_end_of_call[call.thread] = restore

    def _allocate(self, call: Call, original: Registers) -> None:
        """Have the thread map some memory for our paths, and then make its own call again.

        Its stack would not do, as a goroutine's may end a few bytes further on.
        """

        def remember(address: int) -> None:
            if address < 0:
                original.set_result(address)
            else:
                self._buffers[call.thread] = address
                original.repeat_call()
            original.store()

        arguments = (0, _BUFFER_BYTES, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        self._substitute(call, Rewrite(dict(enumerate(arguments)), number=self._mmap_number))
        self._at_end_of_call[call.thread] = remember

    def _substitute(self, call: Call, rewrite: Rewrite) -> None:
        registers = Registers(call.thread)
        free = self._buffers.get(call.thread, 0)
        for position, value in rewrite.arguments.items():
            if isinstance(value, bytes):
                call.write(free, value + b"\0")
                registers.set_argument(position, free)
                free += len(value) + 1
            else:
                registers.set_argument(position, value)
        if rewrite.number is not None:
            registers.set_number(rewrite.number)
        registers.store()

    def _forget(self, thread: int) -> None:
        self._buffers.pop(thread, None)
        self._at_end_of_call.pop(thread, None)
