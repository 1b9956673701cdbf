"""The folders in which libraries keep their downloads and compiled code. All runs share these.

~/.cache as a whole is not among them: a script's own cache there would let B read what A has computed.
"""

import getpass
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from twinrun.recording.recorder.locations import is_library

_IN_THE_USERS_CACHE = (
    *("clip", "flashinfer", "fontconfig", "matplotlib", "numba", "pip"),
    *("torch_extensions", "uv", "vllm", "whisper"),
)
_IN_HOME = (".cupy/kernel_cache", ".nv", ".triton")
_IN_HF_HOME = ("assets", "datasets", "hub", "metrics", "modules", "xet")
_IN_TORCH_HOME = ("hub", "kernels", "sentence_transformers")
_VARIABLES = (
    *("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE", "HF_XET_CACHE", "TRANSFORMERS_CACHE"),
    *("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"),
    *("NUMBA_CACHE_DIR", "PYTHONPYCACHEPREFIX", "SENTENCE_TRANSFORMERS_HOME", "UV_CACHE_DIR"),
)


def library_caches(environment: Mapping[str, str]) -> list[Path]:
    """Return them without links, whether they exist yet or not."""
    home = Path(environment.get("HOME") or Path.home())
    cache = Path(environment.get("XDG_CACHE_HOME") or home / ".cache")
    hugging_face = Path(environment.get("HF_HOME") or cache / "huggingface")
    torch = Path(environment.get("TORCH_HOME") or cache / "torch")
    folders = [
        *(cache / name for name in _IN_THE_USERS_CACHE),
        *(home / name for name in _IN_HOME),
        *(hugging_face / name for name in _IN_HF_HOME),
        *(torch / name for name in _IN_TORCH_HOME),
        *(Path(environment[name]) for name in _VARIABLES if environment.get(name)),
    ]
    temporary = Path(tempfile.gettempdir())
    with suppress(KeyError, OSError):  # a container's user may have no name
        folders.append(temporary / f"torchinductor_{getpass.getuser()}")
    # A variable may name a folder that is much more than a cache, as TRANSFORMERS_CACHE=. does.
    precious = [path.resolve() for path in (Path.cwd(), home, temporary)]
    real = [Path(os.path.realpath(os.path.expanduser(folder))) for folder in folders]  # noqa: PTH111
    return [folder for folder in real if not any(path.is_relative_to(folder) for path in precious)]


def is_bytecode(path: Path) -> bool:
    return path.parent.name == "__pycache__"


def is_library_bytecode(path: Path) -> bool:
    """uv compiles nothing as it installs, and to compile torch in every run would take longer than most runs do."""
    return is_bytecode(path) and is_library(str(path))
