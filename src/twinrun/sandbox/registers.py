"""A stopped thread's registers, as far as they describe a system call."""

import ctypes
import os
from dataclasses import dataclass

from twinrun.sandbox.libc import ptrace

_GETREGSET = 0x4204
_SETREGSET = 0x4205
_NT_PRSTATUS = 1
_NT_ARM_SYSTEM_CALL = 0x404


@dataclass(frozen=True)
class Layout:
    """Positions in the kernel's `user_regs_struct`."""

    count: int
    number: int
    arguments: tuple[int, ...]
    result: int
    counter: int  # the address of the next instruction
    number_as_given: int  # where a program puts the number
    call_bytes: int  # the length of the instruction that makes a call


LAYOUTS = {
    "x86_64": Layout(
        27, number=15, arguments=(14, 13, 12, 7, 9, 8), result=10, counter=16, number_as_given=10, call_bytes=2
    ),
    "aarch64": Layout(
        34, number=8, arguments=(0, 1, 2, 3, 4, 5), result=0, counter=32, number_as_given=8, call_bytes=4
    ),
}
_MACHINE = os.uname().machine
_Vector = ctypes.c_size_t * 2  # struct iovec


class Registers:
    """A copy. Changes take effect with `store`."""

    def __init__(self, thread: int) -> None:
        self._thread = thread
        self._layout = LAYOUTS[_MACHINE]
        self._values = (ctypes.c_int64 * self._layout.count)()
        self._transfer(_GETREGSET, _NT_PRSTATUS, self._values)

    @property
    def number(self) -> int:
        number: int = self._values[self._layout.number]
        return number

    @property
    def result(self) -> int:
        result: int = self._values[self._layout.result]
        return result

    def argument(self, position: int) -> int:
        argument: int = self._values[self._layout.arguments[position]]
        return argument

    def set_argument(self, position: int, value: int) -> None:
        self._values[self._layout.arguments[position]] = value

    def set_result(self, value: int) -> None:
        self._values[self._layout.result] = value

    def set_number(self, number: int) -> None:
        """Make another call in place of this one. With -1, the kernel makes none."""
        if _MACHINE == "aarch64":
            self._transfer(_SETREGSET, _NT_ARM_SYSTEM_CALL, (ctypes.c_int * 1)(number))
        else:
            self._values[self._layout.number] = number

    def repeat_call(self) -> None:
        self._values[self._layout.counter] -= self._layout.call_bytes
        self._values[self._layout.number_as_given] = self.number

    def store(self) -> None:
        self._transfer(_SETREGSET, _NT_PRSTATUS, self._values)

    def _transfer(
        self, request: int, which: int, values: "ctypes.Array[ctypes.c_int64] | ctypes.Array[ctypes.c_int]"
    ) -> None:
        ptrace(request, self._thread, which, _Vector(ctypes.addressof(values), ctypes.sizeof(values)))
