"""python -m benchmarks.ports: a small Llama against a port of it, faithful and with ten usual mistakes.

It needs transformers, which you have to install yourself.
"""

import os
import shutil
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

from transformers import LlamaForCausalLM  # noqa: F401  (once here, and not in each fork)

from benchmarks.measure import scratch_folder
from tests.diagnosis.forked import quick_diff

LOADS = Path(__file__).resolve().parent / "loads"
MISTAKES = {
    "rotary pairing": ("x[..., : SIZE // 2], x[..., SIZE // 2 :]", "x[..., 0::2], x[..., 1::2]"),
    "rotary base": ("10000.0", "500000.0"),
    "rotary direction": ("low * angles.cos() - high", "low * angles.cos() + high"),
    "norm epsilon": ("1e-6", "1e-5"),
    "head grouping": ("repeat_interleave(HEADS // GROUPS, dim=2)", "repeat(1, 1, HEADS // GROUPS, 1)"),
    "mask": ("triu(1)", "triu(2)"),
    "scale": ("/ SIZE**0.5", "/ (HEADS * SIZE) ** 0.5"),
    "heads merged": ("bjhe->bihe", "bjhe->bieh"),
    "activation": ("gate * gate.sigmoid() * up", "torch.nn.functional.gelu(gate) * up"),
    "tied output": ('weights["lm_head.weight"]', 'weights["model.embed_tokens.weight"]'),
}

if __name__ == "__main__":
    port = (LOADS / "llama_port.py").read_text()
    with scratch_folder():
        shutil.copy(LOADS / "llama.py", "a.py")
        Path("b.py").write_text(port)
        print("faithful:", quick_diff(Path("faithful")).verdict, flush=True)
        for name, (right, wrong) in MISTAKES.items():
            Path("b.py").write_text(port.replace(right, wrong))
            edited, causes = port[: port.index(right)].count("\n") + 1, quick_diff(Path(name)).causes
            found = [(cause.where[:2], cause.confirmed) for cause in causes]
            is_first = causes and causes[0].where[0] == f"b.py:{edited}"
            print(f"{name}: {'first' if is_first else 'NOT FIRST'}; edited line {edited}, found {found}", flush=True)
