"""Run a notebook's code cells in order, as one script: python -P notebook.py NOTEBOOK [ARGUMENT...]

It needs no kernel. A location in it reads "train.ipynb[3]:2", for the second line of the third cell.
"""

import json
import linecache
import re
import sys
from pathlib import Path

# These serve the display or set up the kernel, and cannot change a result.
_IGNORED = re.compile(r"[%!](pip3?|conda)\b|%(matplotlib|(re)?load_ext|autoreload|config|tensorboard|%capture|%time$)")


def as_python(line: str, place: str) -> str:
    """Translate a line of IPython."""
    indent, code = line[: len(line) - len(line.lstrip())], line.strip()
    if not re.match(r"%%?[a-z]|![^=]", code):
        return line
    name, _, rest = code.partition(" ")
    if _IGNORED.match(code):
        return f"{indent}pass"
    if name == "%time":
        return indent + rest
    if name == "%cd":
        return f"{indent}__import__('os').chdir({rest!r})"
    if name == "%env" and (setting := re.fullmatch(r"(\w+)[= ](.*)", rest)):
        return f"{indent}__import__('os').environ[{setting[1]!r}] = {setting[2]!r}"
    if name.startswith("!"):
        return f"{indent}__import__('os').system({code[1:]!r})"
    raise SyntaxError(f"{place} uses {name}, which needs IPython. Write it in Python, or run it with jupyter execute")


def main() -> None:
    del sys.argv[0]
    path = Path(sys.argv[0]).absolute()
    sys.path.insert(0, str(path.parent))
    script = type(sys)("__main__")
    vars(script)["display"] = print
    sys.modules["__notebook_runner__"], sys.modules["__main__"] = sys.modules["__main__"], script
    for number, cell in enumerate(json.loads(path.read_bytes())["cells"], start=1):
        if cell["cell_type"] == "code":
            name, source = f"{path}[{number}]", "".join(cell["source"])
            linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
            try:
                code = compile(source, name, "exec")
            except SyntaxError:
                lines = [as_python(line, f"cell {number}") for line in source.splitlines()]
                code = compile("\n".join(lines), name, "exec")
            exec(code, vars(script))


if __name__ == "__main__":
    main()
