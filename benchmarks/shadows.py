"""python -m benchmarks.shadows: the memory of a shadowed step, and the time of `assert_same`. Linux only."""

import copy
import json
import time
from pathlib import Path

import torch
from torch import nn

import twinrun
from benchmarks.measure import ROOT, medians, peak_megabytes, python, scratch_folder, show

WIDE = ROOT / "benchmarks/loads/wide.py"


def peak_of(run: Path) -> float:
    ending = json.loads((run / "events.jsonl").read_text().splitlines()[-1])["Ending"]
    return ending["peak_kilobytes"] / 1024


def memory(dtype: str) -> None:
    """What torch itself takes is left out on both sides."""
    idle = peak_megabytes("import torch; torch.optim.SGD([torch.ones(1)])")
    script = peak_megabytes(f"import runpy, sys; sys.argv[1:] = ['ReLU', {dtype!r}]; runpy.run_path({str(WIDE)!r})")
    python("-m", "twinrun", "diff", f"{WIDE} ReLU {dtype}", f"{WIDE} Tanh {dtype}", "--out", dtype, ok=(1,))
    assert json.loads(Path(dtype, "diff.json").read_text())["precision"]
    shadowed = max(map(peak_of, Path(dtype).glob("[ab]-tape-*")))
    show(f"100M weights in {dtype}: a shadowed step / the script", shadowed - idle, script - idle, "MB")


def small_modules() -> None:
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, batch_first=True)
    other = copy.deepcopy(layer)
    x = torch.randn(4, 16, 64)

    def in_halves(x: torch.Tensor) -> torch.Tensor:
        return torch.cat([other(half / 3 * 3) for half in x.chunk(2)])

    started = time.perf_counter()
    twinrun.assert_same(layer, in_halves, x)
    print(f"assert_same on a transformer layer, the first time: {time.perf_counter() - started:.2f} s")
    for backward in (False, True):
        times = medians(
            lambda backward=backward: twinrun.assert_same(layer, in_halves, x, backward=backward),
            lambda: (layer(x), in_halves(x)),
            repeats=5,
        )
        show(f"assert_same with backward={backward} / calling both", *times)


if __name__ == "__main__":
    with scratch_folder():
        small_modules()
        memory("float32")
        memory("bfloat16")
