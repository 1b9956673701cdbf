"""Read the command that starts a run."""

import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from twinrun.errors import TwinrunError
from twinrun.recording.redaction import is_secret

_NOTEBOOK_RUNNER = Path(__file__).parent / "recorder" / "notebook.py"
_SHELL_OPERATORS = {"&&", "||", "|", ";", ">", ">>", "<"}


@dataclass(frozen=True)
class Command:
    text: str  # to show. A secret variable's value is replaced by its name
    arguments: list[str]  # what follows the interpreter; or a program and its arguments
    python: str | None = sys.executable  # None if the program is no Python interpreter
    environment: dict[str, str] = field(default_factory=dict)
    folder: Path | None = None  # where it runs, if not in the working folder
    unset: tuple[str, ...] = ()  # the variables that it does not inherit

    @staticmethod
    def parse(text: str) -> "Command":
        """Read a file's path, or a command such as 'SEED=1 torchrun train.py --lr 0.1'. No shell runs it."""
        try:
            words = [text] if os.path.isfile(text) else shlex.split(text)  # noqa: PTH113  (Path raises on long text)
        except ValueError as error:
            raise TwinrunError(f"Cannot read the command: {error}. Check its quotes.") from None
        environment = {}
        while words and (setting := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", words[0], re.DOTALL)):
            environment[setting[1]] = setting[2]
            del words[0]
        if any(is_secret(*item) for item in environment.items()):
            settings = [f'{k}="${k}"' if is_secret(k, v) else f"{k}={shlex.quote(v)}" for k, v in environment.items()]
            text = " ".join([*settings, shlex.join(words)])
        if operator := next((word for word in words if word in _SHELL_OPERATORS), None):
            raise TwinrunError(f"No shell runs a command, so {operator} means nothing in it. Give bash -c 'COMMAND'.")
        python, arguments = _resolve(words or [text])
        return Command(text, arguments, python, environment)

    @property
    def line(self) -> list[str]:
        if self.python is None:
            return self.arguments
        runner = ["-P", str(_NOTEBOOK_RUNNER)] if self.arguments[0].endswith(".ipynb") else []
        return [self.python, *runner, *self.arguments]


def _resolve(words: list[str]) -> tuple[str | None, list[str]]:
    """Return the interpreter, if there is one, and the arguments."""
    first, *rest = words
    if re.fullmatch(r"python[\d.]*", Path(first).name) and rest:
        python = sys.executable if first in ("python", "python3") else shutil.which(first)
        if not python:
            raise TwinrunError(f"There is no interpreter {first}. Check its path.")
        while len(rest) > 1 and rest[0] in ("-u", "-B"):
            del rest[0]
        if rest[0].startswith("-") or os.path.exists(rest[0]):  # noqa: PTH110
            return python, rest
        raise _no_file(rest[0])
    if first == "twinrun":
        return sys.executable, ["-m", *words]
    if first == "deepspeed":
        raise TwinrunError("DeepSpeed shards the weights, and twinrun cannot record that. Run the script without it.")
    is_file, is_python = os.path.isfile(first), first.endswith((".py", ".ipynb"))  # noqa: PTH113
    if is_file and not is_python and os.access(first, os.X_OK):
        return None, [str(Path(first).absolute()), *rest]
    if is_file:
        return (None, ["bash", *words]) if first.endswith(".sh") else (sys.executable, words)
    # Launchers such as torchrun lie beside the interpreter, also when its environment is not activated.
    if not is_python and (program := shutil.which(first) or shutil.which(first, path=Path(sys.executable).parent)):
        return None, [program, *rest]
    raise _no_file(first)


def _no_file(word: str) -> TwinrunError:
    return TwinrunError(
        f"{word!r} is no file or program. Give a script, a notebook, or a quoted command such as "
        '"train.py --lr 0.1" or "torchrun --nproc-per-node 2 train.py".'
    )
