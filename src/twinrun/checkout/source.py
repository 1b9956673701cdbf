"""Which files are source or configuration. All others are data."""

from pathlib import Path

CODE = (".py", ".pyx", ".ipynb", ".sh", ".bash", ".c", ".cpp", ".cu", ".h")
CONFIGURATION = (".yaml", ".yml", ".json", ".jsonnet", ".toml", ".ini", ".cfg", ".conf", ".gin", ".env", ".args")
_MOST_BYTES = 1_000_000  # a larger file is data, whatever its name


def is_source(path: Path, size: int) -> bool:
    return path.name.endswith(CODE + CONFIGURATION) and size <= _MOST_BYTES
