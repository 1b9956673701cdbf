"""How large the encoded table and its network are, and whether they fit."""

from collections.abc import Sequence
from itertools import pairwise

from twinrun.common.cores import installed_memory
from twinrun.errors import TwinrunError, list_setting
from twinrun.settings import ModelSettings, Settings, spell
from twinrun.tables.table import Table


def layer_sizes(settings: Settings, table: Table) -> list[int]:
    return [table.width, *settings.mlp.hidden, len(table.target.labels) or 1]


def count_weights(sizes: Sequence[int]) -> int:
    return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes))


def check_weights(table: Table, settings: Settings, copies: int) -> None:
    """Refuse a model whose weights do not fit in memory `copies` times. Linux would kill the process silently."""
    if not isinstance(settings.model, ModelSettings):
        return
    weights = count_weights(layer_sizes(settings, table))
    if (needed := 4 * copies * weights) > installed_memory():
        raise TwinrunError(
            f"Out of memory: model.hidden={spell(settings.model.hidden)} has {weights:,} weights, which need about "
            f"{gigabytes(needed)}, and this machine has {gigabytes(installed_memory())}. Use smaller layers."
        )


def check_cells(table: Table, settings: Settings) -> None:
    data = settings.data
    if (cells := table.rows * table.width) > data.max_cells:
        widest = max(table.features, key=lambda column: len(column.labels))
        fewer = f"Lower data.max_categories, to pool more categories; or add {list_setting('data.ignore', widest.name)}"
        advice = "Lower data.bins or data.frequencies" if table.bins or table.frequencies else fewer
        raise TwinrunError(
            f"Encoded, the table has {cells:,} cells, and the limit is {data.max_cells:,}. "
            f"{advice}, or raise data.max_cells."
        )


def gigabytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB"
