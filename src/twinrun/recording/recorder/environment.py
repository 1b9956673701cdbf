"""What surrounds a run: versions, the device, the flags that change arithmetic, and environment variables."""

import os
import platform
import re
import sys
from typing import Any

from twinrun.common.redaction import shown
from twinrun.recording.recorder.locations import is_library
from twinrun.recording.recorder.patches import Patches

# Those that torch and the libraries under it read.
_NUMERIC = re.compile(r"(OMP|MKL|MKLDNN|ONEDNN|DNNL|OPENBLAS|ATEN|CUDA|CUBLAS|CUDNN|NVIDIA|NCCL|PYTORCH)_|TORCH")
_NEW_EACH_RUN = re.compile(r"TORCHELASTIC_|TORCHINDUCTOR_CACHE_DIR|MASTER_PORT|PYTHONHASHSEED|PYTHONPATH|TWINRUN_")


class Environment:
    def __init__(self) -> None:
        self._read: set[str] = set()

    def watch(self, patches: Patches) -> None:
        """Note which variables the user's code reads."""

        @patches.around(type(os.environ), "__getitem__", hidden_from_compiler=False)
        def read(get: Any, variables: Any, name: Any) -> Any:
            frame = sys._getframe(2)
            while frame.f_back and frame.f_code.co_name in ("get", "getenv", "__contains__"):
                frame = frame.f_back
            if isinstance(name, str) and not is_library(frame.f_code.co_filename):
                self._read.add(name)
            return get(variables, name)

    def describe(self) -> dict[str, str]:
        names = {name for name in os.environ if name in self._read or _NUMERIC.match(name)}
        variables = {f"${n}": shown(n, os.environ[n]) for n in sorted(names) if not _NEW_EACH_RUN.match(n)}
        return {"python": platform.python_version(), "machine": platform.machine()} | _versions() | variables


def torch_flags(device: Any) -> dict[str, str]:
    import torch

    backends: Any = torch.backends
    if hasattr(backends, "fp32_precision"):
        parts = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
        matmul, convolution, cpu_matmul = (part.fp32_precision for part in parts)
    else:  # before torch 2.9. In the newer words, so that equal settings read the same in both versions
        matmul, convolution = ("tf32" if part.allow_tf32 else "none" for part in (backends.cuda.matmul, backends.cudnn))
        cpu_matmul = {"high": "tf32", "medium": "bf16"}.get(torch.get_float32_matmul_precision(), "none")
    flags = {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "threads": torch.get_num_threads(),
        "cpu capability": backends.cpu.get_cpu_capability(),
        "default dtype": torch.get_default_dtype(),
        "deterministic algorithms": torch.are_deterministic_algorithms_enabled(),
        "cudnn.deterministic": backends.cudnn.deterministic,
        "cudnn.benchmark": backends.cudnn.benchmark,
        "cuda.matmul.fp32_precision": matmul,
        "cudnn.conv.fp32_precision": convolution,
        "mkldnn.matmul.fp32_precision": cpu_matmul,
        "mkldnn.enabled": backends.mkldnn.enabled,
    }
    return {name: str(value) for name, value in flags.items()}


def _versions() -> dict[str, str]:
    """Return those of the installed packages that the script has imported."""
    packages = {name: getattr(module, "__dict__", {}) for name, module in list(sys.modules.items()) if "." not in name}
    return {
        name: str(names["__version__"])
        for name, names in sorted(packages.items())
        if isinstance(names.get("__version__"), str) and "-packages" in str(names.get("__file__")) and name != "twinrun"
    }
