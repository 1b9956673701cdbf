"""Compile the filter that stops a process at the calls of `calls.py`. The launcher does this once."""

import errno
import tempfile
from functools import cache

from twinrun.sandbox.calls import AT_EMPTY_PATH, SIGNATURES, SUBSTITUTES, UNAVAILABLE, Kind


@cache
def call_numbers() -> dict[str, int]:
    """Return those that this machine has. ARM lacks the old calls, such as `open`."""
    import pyseccomp  # here, as it raises without libseccomp

    numbers = {name: pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) for name in (*SIGNATURES, *SUBSTITUTES)}
    return {name: number for name, number in numbers.items() if number >= 0}


@cache
def compile_filter(network: bool) -> bytes:
    import pyseccomp

    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for name, signature in SIGNATURES.items():
        if name not in call_numbers() or (signature.kind is Kind.SEND and network):
            continue
        conditions = []
        if signature.kind is Kind.STAT and signature.flags is not None:  # with this flag it is an fstat
            conditions.append(pyseccomp.Arg(signature.flags, pyseccomp.MASKED_EQ, AT_EMPTY_PATH, 0))
        if signature.kind is Kind.CONNECT:  # a plain `send` has no address
            conditions.append(pyseccomp.Arg(signature.buffer, pyseccomp.NE, 0))
        rules.add_rule(pyseccomp.TRACE(0), name, *conditions)
    for name, number in UNAVAILABLE.items():
        rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), number or name)
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
