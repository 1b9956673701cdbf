"""Find columns that name a customer, a patient or the like, who has several rows.

A model can learn each one's target by heart. Whether that flatters its score depends on whom it will be asked about,
the same ones or new ones, and no file tells that.
"""

import re
import shlex
from collections.abc import Sequence

import numpy as np

from twinrun.errors import TwinrunError, list_setting
from twinrun.tables.table import Column, Table

_FEWEST_IDS = 10  # fewer are categories, whatever the column is called
_WHO = r"(customer|client|patient|subject|participant|respondent|user|person|member|household|account)"
_NAMES_AN_ID = re.compile(
    rf"(?i:(.*[\s_.-])?(id|uuid|guid|{_WHO}([\s_.-]?(id|no\.?|nr\.?|number|code|key|name))?)|id[\s_.-].*)|.*[a-z](Id|ID)"
)
_SERIAL_NUMBER = re.compile(r"[^\W\d]{1,8}[-_ #]?\d{4,}|[\da-fA-F-]{16,}")
_NAMES_A_TIME = re.compile(r"(?i:(.*[\s_.-])?(year|yr|time|timestamp))")
_NAMES_A_GROUP = re.compile(r"(?i:(.*[\s_.-])?(id|group|subject|patient|user|customer|site))|.*[a-z](Id|ID)")


def looks_like_an_id(name: str, labels: Sequence[str]) -> bool:
    return bool(_NAMES_AN_ID.fullmatch(name)) or (bool(labels) and all(map(_SERIAL_NUMBER.fullmatch, labels)))


def is_repeated_id(column: Column, target: Column) -> bool:
    """Go by its name or by its labels; or else by the target, if that is the same in all the rows of a label."""
    looks_so = looks_like_an_id(column.name, column.labels)
    if column.kind == "date" or (column.kind == "numeric" and not looks_so):
        return False
    values = column.values[column.present]
    distinct = len(column.labels) or column.distinct
    if not _FEWEST_IDS <= distinct < len(values) or (values % 1).any():
        return False
    return looks_so or (2 * _FEWEST_IDS <= distinct <= len(values) / 2 and lies_within(column, target))


def lies_within(inner: Column, outer: Column) -> bool:
    """Whether the rows that share a value of `inner` always share their value of `outer`."""
    rows = inner.present
    _, first_rows, codes = np.unique(inner.values[rows], return_index=True, return_inverse=True)
    values = outer.values[rows]
    return bool((values == values[first_rows][codes]).all())


def question_about(column: Column, has_groups: bool) -> TwinrunError:
    split = shlex.quote(f"data.group={column.name}")
    if has_groups:
        split += f" instead, or {list_setting('data.ignore', column.name)}"
    return TwinrunError(
        f"The column {column.name!r} looks like an id, and its {column.distinct:,} values repeat. Is the model for new "
        f"ones? Then set {split}, so that its score is for new ones too. If the same ones will come again, set "
        f"{list_setting('data.categorical', column.name)}."
    )


def split_hints(table: Table) -> dict[str, str]:
    """Return data.group and data.order_by, each with a column which suggests that the rows are not independent."""
    hints: dict[str, str] = {}
    for column in () if table.groups or table.times else table.features:
        if column.kind == "date" or (column.kind == "numeric" and _NAMES_A_TIME.fullmatch(column.name)):
            hints.setdefault("data.order_by", column.name)
        elif _could_be_groups(column):
            hints.setdefault("data.group", column.name)
    return hints


def _could_be_groups(column: Column) -> bool:
    names_things = len(column.labels) >= 20 or _NAMES_A_GROUP.fullmatch(column.name)
    return bool(names_things) and 5 <= len(np.unique(column.values)) <= len(column.values) / 2
