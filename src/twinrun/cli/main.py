"""Choose the command, and turn errors and signals into exit statuses."""

import argparse
import gc
import importlib
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from twinrun import __version__
from twinrun.common.redaction import redact
from twinrun.common.signals import Terminated, raise_on_signals
from twinrun.common.streams import ignore_broken_pipes
from twinrun.common.text import printable
from twinrun.errors import TwinrunError, shortage
from twinrun.isolation.scratch import remove_abandoned

COMMANDS = {
    "train": "train one model, or a sweep of them",
    "predict": "apply a trained run to a table",
    "export": "write a trained run as one ONNX file",
    "diff": "say why two training runs differ",
    "blame": "prove which change made them differ, and write the patch",
    "record": "save a script's trace, to diff later or elsewhere",
    "compare": "say whether a change matters, over many seeds",
    "tune": "search for good settings, and save an ensemble of the winner",
}


def main(argv: Sequence[str] | None = None) -> int:
    ignore_broken_pipes()
    parser = argparse.ArgumentParser(
        prog="twinrun",
        description="Train small PyTorch models, learn why two runs differ, and whether the difference is real.",
        epilog="commands:\n" + "\n".join(f"  {name:<9}{purpose}" for name, purpose in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"twinrun {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="see below; each has its own --help")
    argv = sys.argv[1:] if argv is None else list(argv)
    name = parser.parse_args(argv[:1] or ["--help"]).command

    command = importlib.import_module(f"twinrun.cli.{name}")
    parser = argparse.ArgumentParser(
        f"twinrun {name}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # --seed 5 is not --seeds 5
    )
    command.add_arguments(parser)
    arguments, unknown = parser.parse_known_intermixed_args(argv[1:])
    if unknown:
        for_script = any(argument.endswith(".py") for argument in argv)
        advice = 'Quote a script with its arguments: "train.py --lr 0.1".' if for_script else "Settings are KEY=VALUE."
        parser.error(redact(f"unrecognized arguments: {' '.join(unknown)}. {advice}"))

    _prepare_process()
    try:
        remove_abandoned(Path("outputs"))
        status: int = command.run(arguments)
        sys.stdout.flush()
        return status
    except TwinrunError as error:
        return _fail(str(error))
    except Exception as error:
        if message := shortage(error):
            return _fail(message)
        if not isinstance(error, OSError):
            raise
        place = f" {error.filename}" if error.filename else ""
        return _fail(f"Cannot read or write{place}: {error.strerror or error}. Check the path and its rights.")
    except KeyboardInterrupt:
        return 130
    except Terminated as signal:
        return signal.exit_status
    finally:
        gc.freeze()  # spares the interpreter a last search through torch's objects on its way out


def _fail(message: str) -> int:
    print(f"error: {printable(redact(message))}", file=sys.stderr)
    return 2


def _prepare_process() -> None:
    raise_on_signals()
    # TensorBoard's thread would print a traceback for a full disk, which the main thread then reports too.
    threading.excepthook = lambda death: shortage(death.exc_value) or threading.__excepthook__(death)
    # Importing torch and Lightning creates a million long-lived objects, and the collector's default
    # threshold would search them again and again.
    gc.set_threshold(200_000, 20, 20)
