"""What `twinrun diff` says of two checkpoints or two logs."""

import os
import re
from collections import defaultdict

from twinrun.common.text import columns, paragraph, shortened
from twinrun.settings import spell
from twinrun.stored.findings import StoredDiagnosis, TensorDifference

Rows = list[list[str]]  # the first is the header

_MOST_ROWS = 15  # of each table in a terminal
_MOST_MODULES = 40
_CELL_WIDTH = 40
_OPTIMIZER_SLOT = re.compile(r"(^|.*\.)state\.\d+\.(\w+)")


def describe_stored(diagnosis: StoredDiagnosis) -> str:
    blocks = [
        columns(list(zip("AB", diagnosis.sides, strict=True))),
        paragraph(f"{diagnosis.verdict}: {' '.join(diagnosis.summary)}"),
    ]
    for title, (header, *rows) in tables(diagnosis).items():
        lines = [f"{title}:", columns([header, *rows[:_MOST_ROWS]], "  ")]
        if len(rows) > _MOST_ROWS:
            lines.append(f"  and {len(rows) - _MOST_ROWS:,} more, in the report")
        blocks.append("\n".join(lines))
    blocks += [paragraph(note, "note: ") for note in diagnosis.notes]
    blocks.append(f"Report: {diagnosis.folder}")
    if diagnosis.next_step:
        blocks.append(f"{paragraph(advice(diagnosis))}\n  {diagnosis.next_step}")
    return "\n\n".join(blocks)


def advice(diagnosis: StoredDiagnosis) -> str:
    """The sentence before the next command."""
    shown = "Logs show where runs part" if diagnosis.curves else "Stored tensors show what differs"
    return f"{shown}, but not why. To find the cause, put the two runs' scripts or commands for A.py and B.py:"


def tables(diagnosis: StoredDiagnosis) -> dict[str, Rows]:
    """Return the tables that have rows, by their titles."""
    found = {
        "Curves that differ, earliest first": _curve_rows(diagnosis),
        "Tensors that differ, by module": _module_rows(diagnosis),
        "Settings that differ": _setting_rows(diagnosis),
    }
    return {title: rows for title, rows in found.items() if len(rows) > 1}


def _curve_rows(diagnosis: StoredDiagnosis) -> Rows:
    rows = [["", "agrees until", "parts at", "A there", "B there", "widest gap, relative"]]
    for curve in diagnosis.curves:
        if None in curve.tags:  # the summary names those
            continue
        until = _number(curve.agrees_until, ",")
        if curve.parts_at is None:
            rows.append([curve.tag, until, "", "", "", _number(curve.max_rel, ".2g")])
        else:
            values = [_number(value, ".7g") or "has ended" for value in curve.values]
            rows.append([curve.tag, until, f"{curve.parts_at:,}", *values, _number(curve.max_rel, ".2g")])
    return rows


def _module_rows(diagnosis: StoredDiagnosis) -> Rows:
    rows = [["", "tensors", "largest gap", "relative", ""]]
    for (module, remark), tensors in _folded(diagnosis.tensors).items():
        max_abs = max((own.max_abs for own in tensors if own.max_abs), default=None)
        max_rel = max((own.max_rel for own in tensors if own.max_rel), default=None)
        name = tensors[0].name if len(tensors) == 1 else module
        rows.append([name, f"{len(tensors):,}", _number(max_abs, ".2g"), _number(max_rel, ".2g"), remark])
    return rows


def _folded(tensors: list[TensorDifference]) -> dict[tuple[str, str], list[TensorDifference]]:
    """Group by the innermost modules of which there are few enough. The order stays that of the largest gaps."""
    deepest = max((own.name.count(".") for own in tensors), default=0)
    depth = max(deepest, 1)
    while depth > 1 and len({_module(own.name, depth) for own in tensors}) > _MOST_MODULES:
        depth -= 1
    groups = defaultdict(list)
    for own in tensors:
        groups[_module(own.name, depth), _remark(own)].append(own)
    return groups


def _module(name: str, depth: int) -> str:
    if slot := _OPTIMIZER_SLOT.fullmatch(name):  # an optimizer knows its weights only by number
        return f"{slot[1]}state.*.{slot[2]}"
    parents = name.split(".")[:-1]
    return ".".join(parents[:depth]) or name


def _remark(tensor: TensorDifference) -> str:
    if tensor.names[1] is None:
        return "only in A"
    if tensor.names[0] is None:
        return "only in B"
    if tensor.unequal is None:
        return f"shapes {tensor.shapes[0]} and {tensor.shapes[1]}"
    if tensor.verdict == "rounding":
        return "rounding"
    return ""


def _setting_rows(diagnosis: StoredDiagnosis) -> Rows:
    rows = [["", "A", "B"]]
    for key, values in diagnosis.settings.items():
        rows.append([key, *_where_they_differ([" ".join(spell(value).split()) for value in values])])
    return rows


def _where_they_differ(texts: list[str]) -> list[str]:
    """Shorten two texts, and keep the place at which they part in view."""
    shared = len(os.path.commonprefix(texts))  # noqa: RUF071  (these are texts, not paths)
    if max(map(len, texts)) > _CELL_WIDTH and shared > _CELL_WIDTH // 2:
        texts = ["..." + text[shared - _CELL_WIDTH // 4 :] for text in texts]
    return [shortened(text, _CELL_WIDTH) for text in texts]


def _number(value: float | None, form: str) -> str:
    if value is None:
        return ""
    return format(value, form)
