"""Which engine can run a study's settings, and which is fastest."""

from collections.abc import Sequence
from itertools import pairwise

from twinrun.data.table import Table
from twinrun.errors import TwinrunError
from twinrun.settings import Settings
from twinrun.study.plan import Engine
from twinrun.training.devices import choose_device

# Past this, a group of lanes outgrows the caches and torch's matrix products win. See docs/benchmarks.md.
MOST_KERNEL_WEIGHTS = 100_000


def choose_engine(wanted: str, arms: Sequence[tuple[Settings, Table]]) -> Engine:
    obstacles = {
        engine: next((o for s, _ in arms if (o := _obstacle(engine, s))), None) for engine in ("kernel", "batched")
    }
    if obstacle := obstacles.get(wanted):
        raise TwinrunError(f"The {wanted} engine cannot run {obstacle}. Use --engine auto, which picks one that can.")
    small = all(count_weights(settings, table) <= MOST_KERNEL_WEIGHTS for settings, table in arms)
    if wanted == "kernel" or (wanted == "auto" and small and not obstacles["kernel"]):
        return "kernel"
    return "batched" if wanted in ("batched", "auto") and not obstacles["batched"] else "lightning"


def count_weights(settings: Settings, table: Table) -> int:
    sizes = [table.width, *settings.model.hidden, len(table.target.labels) or 1]
    return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes))


def _obstacle(engine: str, settings: Settings) -> str | None:
    on_gpu = choose_device(settings.trainer) == "cuda"  # raises if the GPU is missing
    if settings.model.dropout:
        return "model.dropout, as it cannot draw torch's masks"
    if settings.trainer.devices > 1:
        return f"trainer.devices={settings.trainer.devices}"
    if settings.data.num_workers:
        return "data.num_workers, as it has no DataLoader"
    return "on a GPU" if on_gpu and engine == "kernel" else None
