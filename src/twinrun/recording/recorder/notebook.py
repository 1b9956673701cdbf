"""Run a notebook's code cells in order, as one script: python -P notebook.py NOTEBOOK [ARGUMENT...]

It needs no kernel. IPython's syntax is translated into calls of `Shell`, with every line left in its place, as a
location reads "train.ipynb[3]:2" for the second line of the third cell.
"""

import json
import linecache
import os
import re
import subprocess
import sys
from pathlib import Path
from types import FrameType

_SHELL = "__shell__"  # not get_ipython, which a notebook may import for itself
# These show help, serve the display, set up the kernel or install packages. None computes anything.
_IGNORED = re.compile(r"pinfo2?|psearch|matplotlib|(re)?load_ext|autoreload|config|tensorboard|time|pip|conda|mamba|uv")
_TIMED_OR_CAPTURED = re.compile(r"^%%(time|capture)\b.*|^([ \t]*(?:[\w, ]+= *)?)%time +", re.MULTILINE)
_CONTINUED = re.compile(r"^[ \t]*([\w, ]+= *)?[!%](.*\\\n)+.*", re.MULTILINE)
_ESCAPED = re.compile(r"^([ \t]*)([\w, ]+= *)?(!(?!=)|%(?=[a-z]))(.*)", re.MULTILINE)
_HELP = re.compile(r"^([ \t]*)(\?\??[\w.]+|[\w.]+\?\??) *$", re.MULTILINE)
# The start of a command that changes the installed packages, up to its verb.
_INSTALLER = re.compile(
    r"""(sudo\ +)? ((\S+|"[^"]*"|'[^']*')\ +-m\ +|[^\s;&|(]*/)?
    (?<![\w.-]) (pip[\d.]*|pipx|uv|poetry|conda|mamba|micromamba|apt|apt-get) (\ +[^\s;&|]+)*?
    \ +(install|uninstall|add|remove|sync|update|upgrade)(?!\S)""",
    re.VERBOSE,
)


class Shell:
    """Has the methods of IPython's shell that translated cells call."""

    def system(self, command: str) -> None:
        sys.stdout.flush()
        subprocess.run(_without_installing(_expanded(command, sys._getframe(1))), shell=True, check=False)

    def getoutput(self, command: str) -> list[str]:
        return subprocess.getoutput(_without_installing(_expanded(command, sys._getframe(1)))).splitlines()

    def run_line_magic(self, name: str, line: str) -> None:
        line = _expanded(line, sys._getframe(1)).strip()
        if name == "cd":
            os.chdir(Path(line.strip("'\"")).expanduser())
        elif name == "env" and (setting := re.fullmatch(r"(\w+) *[= ] *(.*)", line)):
            os.environ[setting[1]] = setting[2]
        elif not _IGNORED.fullmatch(name):
            raise SyntaxError(f"%{name} needs a kernel. Write it in Python, or run the notebook with jupyter execute")


def _expanded(command: str, frame: FrameType) -> str:
    """Fill in {expression} and $name. What Python does not know is left to the system's shell."""

    def value(field: re.Match[str]) -> str:
        try:
            return str(eval(f'f"""{{{field[1] or field[2]}}}"""', frame.f_globals, frame.f_locals))
        except Exception:
            return field[0]

    return re.sub(r"(?<!\$)\{([^{}]+)\}|\$([A-Za-z_]\w*)", value, command)


def _without_installing(command: str) -> str:
    """`true` takes the installer's place and ignores its arguments, so the rest of the command still runs."""
    if _INSTALLER.search(command):
        print(f"twinrun installs no package, and skips that in: {command}", file=sys.stderr)
    return _INSTALLER.sub("true", command)


def as_python(cell: str) -> str:
    cell = _TIMED_OR_CAPTURED.sub(r"\2", cell)
    if magic := re.match(r"\s*%(%\w+)", cell):
        return f"{_SHELL}.run_line_magic({magic[1]!r}, '')"  # which refuses it
    cell = _CONTINUED.sub(lambda lines: lines[0].replace("\\\n", " ") + "\n" * lines[0].count("\n"), cell)
    try:
        from IPython.core import inputtransformer2
    except ImportError:
        return _ESCAPED.sub(_as_call, _HELP.sub(r"\1pass", cell))
    transformer = inputtransformer2.TransformerManager()
    transformer.cleanup_transforms.remove(inputtransformer2.leading_empty_lines)
    return transformer.transform_cell(cell).replace("get_ipython().", f"{_SHELL}.")


def _as_call(line: re.Match[str]) -> str:
    """Translate the common forms as IPython would, for a Python that lacks it."""
    indent, target, escape, rest = line.groups("")
    if escape == "!":
        return f"{indent}{target}{_SHELL}.{'getoutput' if target else 'system'}({rest.removeprefix('!')!r})"
    name, _, argument = rest.partition(" ")
    return f"{indent}{target}{_SHELL}.run_line_magic({name!r}, {argument!r})"


def main() -> None:
    del sys.argv[0]
    path = Path(sys.argv[0]).absolute()
    sys.path.insert(0, str(path.parent))
    script = type(sys)("__main__")
    vars(script).update({"display": print, _SHELL: Shell()})
    sys.modules["__notebook_runner__"], sys.modules["__main__"] = sys.modules["__main__"], script
    for number, cell in enumerate(json.loads(path.read_bytes())["cells"], start=1):
        if cell["cell_type"] == "code":
            name, source = f"{path}[{number}]", "".join(cell["source"])
            linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
            try:
                code = compile(source, name, "exec")
            except SyntaxError:
                code = compile(as_python(source), name, "exec")
            exec(code, vars(script))


if __name__ == "__main__":
    main()
