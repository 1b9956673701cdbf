"""How much memory a seed needs, and how many seeds may train at once."""

from collections.abc import Sequence

from twinrun.comparing.plan import Engine
from twinrun.errors import TwinrunError
from twinrun.settings import Settings
from twinrun.tables.sizes import check_weights, count_weights, gigabytes
from twinrun.tables.table import Table

GROUP = 16  # seeds that fill the widest vector of a CPU
CPU_BUDGET = 100_000_000  # bytes for each thread, unless one seed needs more
GPU_SHARE = 0.7  # of its free memory; the rest is for cuBLAS, and for the gaps that torch's allocator leaves
_COPIES = 8  # of each weight: itself, its gradient, Adam's two averages, and up to four while the best is kept


def seed_bytes(sizes: Sequence[int], batch_size: int, training_rows: int, held_out_rows: int) -> int:
    """What one seed takes in the batched engine."""
    # Training keeps each unit before and after its activation, and its gradient. Evaluation keeps only the latest.
    activations = max(3 * min(batch_size, training_rows) * sum(sizes), 3 * held_out_rows * max(sizes))
    rows = (3 * training_rows + held_out_rows) * (sizes[0] + 3)  # as given, and in this and the last epoch's order
    return 4 * (_COPIES * count_weights(sizes) + activations + rows)


def seeds_at_once(each: int, free_on_gpu: int | None) -> int:
    """Return how many seeds of `each` bytes fit. On the CPU that is a multiple of GROUP, or else one."""
    if free_on_gpu is None:
        return CPU_BUDGET // each // GROUP * GROUP or 1
    if each > free_on_gpu:
        raise TwinrunError(
            f"One run needs about {gigabytes(each)}, and the GPU has {gigabytes(free_on_gpu)} free. "
            "Lower model.hidden or data.batch_size, or end the other programs that use it."
        )
    return max(int(GPU_SHARE * free_on_gpu) // each, 1)


def check_memory(settings: Settings, table: Table, engine: Engine) -> None:
    """Refuse a network whose weights alone this machine cannot train."""
    check_weights(table, settings, _COPIES * (GROUP if engine == "kernel" else 1))
