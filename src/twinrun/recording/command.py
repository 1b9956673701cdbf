"""Read the command that starts a run."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from twinrun.common.arguments import StrPath
from twinrun.common.redaction import learn, redact
from twinrun.errors import TwinrunError
from twinrun.sandbox.policy import Policy

_NOTEBOOK_RUNNER = Path(__file__).parent / "recorder" / "notebook.py"
_SHELL_OPERATORS = {"&&", "||", "|", ";", ">", ">>", "<"}
SCRIPTS = (".py", ".ipynb", ".sh")
# Files that a run finds otherwise than they are: with this content, as this other file, or not at all.
Files = Mapping[Path, bytes | Path | None]
Watched = dict[str, list[int]]  # Python files, each with some of its lines


@dataclass(frozen=True)
class Command:
    text: str  # to show, without its secrets
    arguments: list[str]  # what follows the interpreter; or a program and its arguments
    python: str | None = sys.executable  # None if the program is no Python interpreter
    environment: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # for the answer
    files: Files = field(default_factory=dict)
    watched: Watched | None = None  # with these, the run logs which of them it runs, and the files that it reads
    # The rest is set by what isolates the run.
    sandbox: Policy | None = None
    folder: Path | None = None  # where it runs, if not in the working folder
    mirror: str = ""  # what the paths of a plain copy have before the user's own
    unset: tuple[str, ...] = ()  # the variables that it does not inherit

    @staticmethod
    def parse(text: str, python: str | None = None) -> "Command":
        """Read a file's path, or a command such as 'SEED=1 torchrun train.py --lr 0.1'. No shell runs it.

        `python`, from `find_python`, runs a bare script and stands for the word `python`. By default that is our own.
        """
        try:
            words = [text] if os.path.isfile(text) else shlex.split(text)  # noqa: PTH113  (Path raises on long text)
        except ValueError as error:
            raise TwinrunError(f"Cannot read the command: {error}. Check its quotes.") from None
        environment = {}
        while words and (setting := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", words[0], re.DOTALL)):
            environment[setting[1]] = setting[2]
            del words[0]
        learn(environment, words)
        if operator := next((word for word in words if word in _SHELL_OPERATORS), None):
            raise TwinrunError(f"No shell runs a command, so {operator} means nothing in it. Give bash -c 'COMMAND'.")
        interpreter, arguments = _resolve(words or [text], python)
        is_assumed = not python and interpreter == sys.executable and words[0] not in ("twinrun", interpreter)
        return Command(
            redact(text), arguments, interpreter, environment, notes=_other_environment() if is_assumed else ()
        )

    @property
    def line(self) -> list[str]:
        if self.python is None:
            return self.arguments
        runner = ["-P", str(_NOTEBOOK_RUNNER)] if self.arguments[0].endswith(".ipynb") else []
        return [self.python, *runner, *self.arguments]


def sharing_cores(command: Command) -> Command:
    """OpenMP's idle threads spin by default, which would starve a run beside this one. Sleeping changes no bit."""
    return replace(command, environment={"OMP_WAIT_POLICY": "PASSIVE"} | command.environment)


def find_python(name: StrPath | None) -> str | None:
    """Return the absolute path for --python. Links stay, as a virtual environment's interpreter is one."""
    if name is None:
        return None
    if not (path := shutil.which(Path(name).expanduser() if os.fspath(name).startswith("~") else name)):
        raise TwinrunError(f"There is no interpreter {name}. Give --python the program, such as .venv/bin/python.")
    return str(Path(path).absolute())


def _other_environment() -> tuple[str, ...]:
    """Installed by pipx, say, twinrun has other packages than the project whose environment is active."""
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if not active or Path(active).resolve() == Path(sys.prefix).resolve():
        return ()
    flag = shlex.join(["--python", f"{active}/bin/python"])
    return (f"twinrun ran its own Python, {sys.executable}, and not the active environment's. For that, add {flag}",)


def _resolve(words: list[str], chosen: str | None) -> tuple[str | None, list[str]]:
    """Return the interpreter, if there is one, and the arguments."""
    first, *rest = words
    default = chosen or sys.executable
    if re.fullmatch(r"python[\d.]*", Path(first).name) and rest:
        python = default if first in ("python", "python3") else shutil.which(first)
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
        return (None, ["bash", *words]) if first.endswith(".sh") else (default, words)
    # Launchers such as torchrun lie beside the interpreter, also when its environment is not activated.
    beside, on_path = shutil.which(first, path=Path(default).parent), shutil.which(first)
    if not is_python and (program := (beside or on_path) if chosen else (on_path or beside)):
        return None, [program, *rest]
    raise _no_file(first)


def _no_file(word: str) -> TwinrunError:
    return TwinrunError(
        f"{word!r} is no file or program. Give a script, a notebook, or a quoted command such as "
        '"train.py --lr 0.1" or "torchrun --nproc-per-node 2 train.py".'
    )
