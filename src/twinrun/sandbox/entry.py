"""Put this process into the sandbox."""

import os
import resource
import signal
import traceback
from collections.abc import Callable
from typing import NoReturn

from twinrun.sandbox import confinement
from twinrun.sandbox.calls import SIGNATURES, Kind, Signature
from twinrun.sandbox.files import Files
from twinrun.sandbox.layer import Layer
from twinrun.sandbox.lifeline import end_with_launcher
from twinrun.sandbox.listings import Listings
from twinrun.sandbox.policy import Policy
from twinrun.sandbox.resolver import Resolver
from twinrun.sandbox.sockets import Sockets
from twinrun.sandbox.tracer import Answer, Call, Tracer, attach

_FAILED = 125  # the exit status of a supervisor that could not do its work


def enter(policy: Policy) -> None:
    """Fork, and return in the child. This process stays as the supervisor, and ends as the child does."""
    try:
        confinement.give_up_privileges()
        confinement.allow_writes_only_in([policy.scratch, policy.memory, *policy.shared])
        waiting, release = os.pipe()
        if child := os.fork():
            attach(child)
            os.write(release, b"!")
            _end_as(_supervise(child, policy))
        os.close(release)
        if not os.read(waiting, 1):
            os._exit(_FAILED)
        os.close(waiting)
        os.setsid()  # so that a script's `kill 0` spares the supervisor
        confinement.load_filter(bytes.fromhex(policy.program))
    except BaseException as error:
        give_up(policy, error)


def give_up(policy: Policy, error: BaseException) -> NoReturn:
    try:
        traceback.print_exception(error)
        policy.report("failed", getattr(error, "strerror", None) or repr(error))
    finally:
        os._exit(_FAILED)


def _supervise(child: int, policy: Policy) -> int:
    layer = Layer(policy)
    resolver = Resolver(layer, policy)
    files = Files(layer, resolver, policy)
    sockets = Sockets(layer, resolver, policy)
    handlers: dict[Kind, Callable[[Call, Signature], Answer]] = {
        Kind.LOOK: files.look,
        Kind.STAT: files.stat,
        Kind.EXECUTE: files.execute,
        Kind.OPEN: files.open,
        Kind.TRUNCATE: files.truncate,
        Kind.CREATE: files.create,
        Kind.SET_ATTRIBUTE: files.set_attribute,
        Kind.REMOVE: files.remove,
        Kind.RENAME: files.rename,
        Kind.LINK: files.link,
        Kind.GETCWD: files.getcwd,
        Kind.LIST: Listings(layer, policy).list,
        Kind.BIND: sockets.bind,
        Kind.CONNECT: sockets.connect,
        Kind.SEND: sockets.send,
    }
    signatures = {number: SIGNATURES[name] for name, number in policy.calls.items() if name in SIGNATURES}

    def answer(call: Call) -> Answer:
        signature = signatures[call.number]
        return handlers[signature.kind](call, signature)

    end_with_launcher(policy.lifeline)
    return Tracer(answer, policy.calls["mmap"]).follow(child)


def _end_as(status: int) -> NoReturn:
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    os._exit(os.WEXITSTATUS(status))
