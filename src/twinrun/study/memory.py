"""How much memory a seed needs, and how many seeds may train at once."""

from collections.abc import Sequence
from itertools import pairwise

from twinrun.cores import installed_memory
from twinrun.data.table import Table
from twinrun.errors import TwinrunError
from twinrun.settings import ModelSettings, Settings, spell
from twinrun.study.plan import Engine

GROUP = 16  # seeds that fill the widest vector of a CPU
CPU_BUDGET = 100_000_000  # bytes for each thread, unless one seed needs more
GPU_SHARE = 0.7  # of its free memory; the rest is for cuBLAS, and for the gaps that torch's allocator leaves
_COPIES = 8  # of each weight: itself, its gradient, Adam's two averages, and up to four while the best is kept


def layer_sizes(settings: Settings, table: Table) -> list[int]:
    return [table.width, *settings.mlp.hidden, len(table.target.labels) or 1]


def count_weights(sizes: Sequence[int]) -> int:
    return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes))


def seed_bytes(sizes: Sequence[int], batch_size: int, training_rows: int, held_out_rows: int) -> int:
    """What one seed takes in the batched engine."""
    # Training keeps each unit before and after its activation, and its gradient. Evaluation keeps only the latest.
    activations = max(3 * min(batch_size, training_rows) * sum(sizes), 3 * held_out_rows * max(sizes))
    rows = (3 * training_rows + held_out_rows) * (sizes[0] + 3)  # as given, and in this and the last epoch's order
    return 4 * (_COPIES * count_weights(sizes) + activations + rows)


def seeds_at_once(each: int, free_on_gpu: int | None) -> int:
    """`each` is a seed's bytes. On the CPU, the answer is whole groups, or else one seed."""
    if free_on_gpu is None:
        return CPU_BUDGET // each // GROUP * GROUP or 1
    if each > free_on_gpu:
        raise TwinrunError(
            f"One run needs about {_gigabytes(each)}, and the GPU has {_gigabytes(free_on_gpu)} free. "
            "Lower model.hidden or data.batch_size, or end the other programs that use it."
        )
    return max(int(GPU_SHARE * free_on_gpu) // each, 1)


def check_memory(settings: Settings, table: Table, engine: Engine) -> None:
    """Refuse a network whose weights alone this machine cannot train."""
    if not isinstance(settings.model, ModelSettings):
        return
    weights = count_weights(layer_sizes(settings, table))
    needed = 4 * _COPIES * weights * (GROUP if engine == "kernel" else 1)
    if needed > (there := installed_memory()):
        raise TwinrunError(
            f"model.hidden={spell(settings.model.hidden)} has {weights:,} weights, for which the {engine} engine needs "
            f"about {_gigabytes(needed)} of memory. This machine has {_gigabytes(there)}. Use smaller layers."
        )


def _gigabytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB"
