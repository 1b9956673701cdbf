"""What each statement of a file reads and writes, and how to look those variables up without running any code."""

import ast
import linecache
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import Any

import numpy as np
from torch import nn

from twinrun.recording.recorder.torch_compat import buffers_of, children_of, parameters_of

Variables = dict[str, ast.expr]  # by their text, such as "x", "self.rate" or "group['lr']"


@dataclass(eq=False)
class Statement:
    line: int
    reads: Variables = field(default_factory=dict)
    writes: Variables = field(default_factory=dict)
    constants: list[tuple[float, int]] = field(default_factory=list)  # with their lines


@cache
def statements_of(file: str) -> dict[int, Statement]:
    """Return the statement that each line belongs to. A `for`, an `if` or a `def` counts without its body."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return {}
    by_line = {}
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.stmt)):
        statement = by_line[node.lineno] = Statement(node.lineno)
        for part in _own_parts(node):
            by_line[getattr(part, "lineno", node.lineno)] = statement
            if isinstance(part, ast.Constant) and is_number(part.value):
                statement.constants.append((float(part.value), part.lineno))  # type: ignore[arg-type]
            elif isinstance(part, ast.Name | ast.Attribute | ast.Subscript) and _is_variable(part):
                is_set = isinstance(part.ctx, ast.Store)
                if is_set:
                    statement.writes[ast.unparse(part)] = part
                if not is_set or isinstance(node, ast.AugAssign):
                    statement.reads[ast.unparse(part)] = part
    return by_line


def look_up(frame: FrameType, variable: ast.expr) -> Any:
    """Only stored attributes and the items of plain containers are followed, as all else may run the user's code."""
    match variable:
        case ast.Name(id=name):
            return frame.f_locals.get(name, frame.f_globals.get(name))
        case ast.Attribute(value=owner, attr=name):
            return _stored_attribute(look_up(frame, owner), name)
        case ast.Subscript(value=owner, slice=key):
            return _item(look_up(frame, owner), look_up(frame, key))
        case ast.Constant(value=value):
            return value
    return None


def is_number(value: object) -> bool:
    return type(value) in (float, np.float64, np.float32) or (type(value) in (int, bool) and abs(value) < 2**53)  # type: ignore[arg-type]


def _is_variable(node: ast.expr) -> bool:
    if isinstance(node, ast.Subscript):
        return _is_variable(node.value) and isinstance(node.slice, ast.Constant | ast.Name)
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_variable(node.value))


def _stored_attribute(owner: Any, name: str) -> Any:
    try:
        tables = [object.__getattribute__(owner, "__dict__"), vars(type(owner))]
        if issubclass(type(owner), nn.Module):
            tables += [parameters_of(owner), buffers_of(owner), children_of(owner)]
    except AttributeError:
        return None
    return next((table[name] for table in tables if name in table), None)


def _item(container: Any, key: Any) -> Any:
    if type(container) is dict and type(key) in (str, int):
        return container.get(key)
    if type(container) in (list, tuple) and type(key) is int and -len(container) <= key < len(container):
        return container[key]
    return None


def _own_parts(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield child
            yield from _own_parts(child)
