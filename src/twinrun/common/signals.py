"""Ctrl-C, SIGTERM and SIGHUP, and child processes that do not outlive them."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any


class Terminated(BaseException):
    """Raised by SIGTERM and SIGHUP, as KeyboardInterrupt is by SIGINT."""

    def __init__(self, number: int = signal.SIGTERM) -> None:
        self.exit_status = 128 + number


def _terminating() -> list[int]:
    """Under `nohup`, SIGHUP is ignored, and must stay so."""
    return [signal.SIGTERM] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGTERM, signal.SIGHUP]


def raise_on_signals() -> None:
    def terminate(number: int, _: object) -> None:
        if number == signal.SIGHUP:  # a closing terminal sends it twice, and the second would cut the clean-up short
            signal.signal(number, signal.SIG_IGN)
        raise Terminated(number)

    for number in _terminating():
        signal.signal(number, terminate)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` would leave it ignored


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect SIGINT, SIGTERM and SIGHUP in the yielded list, and deliver the first when the block ends.

    The block polls the list and stops at a point where its files are consistent.
    """
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, *_terminating())
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def child_process(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process. When the block ends, it and all that it started are gone."""
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def end_with_parent(parent: int) -> None:
    """Called in a `child_process`: end it if the parent dies with no chance to clean up."""

    def watch() -> None:
        pause = threading.Event()
        while os.getppid() == parent:
            pause.wait(0.2)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
