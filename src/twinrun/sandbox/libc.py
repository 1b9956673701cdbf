"""The functions of the C library that Python's `os` lacks."""

import ctypes
import os
from collections.abc import Callable
from typing import Any

_library = ctypes.CDLL(None, use_errno=True)


def _function(name: str, arguments: int) -> Callable[..., int]:
    """Return a function that takes whole numbers or pointers, and raises OSError as those of `os` do."""

    def checked(result: int, *_: Any) -> Any:
        if result == -1:
            number = ctypes.get_errno()
            raise OSError(number, f"{name}: {os.strerror(number)}")
        return result

    function = getattr(_library, name)
    function.argtypes = [ctypes.c_void_p] * arguments
    function.restype = ctypes.c_int
    function.errcheck = checked
    typed: Callable[..., int] = function
    return typed


prctl = _function("prctl", 5)
ptrace = _function("ptrace", 4)
syscall = _function("syscall", 5)
