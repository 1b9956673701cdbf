"""Which lines Python reports when a given line of source runs."""

import ast
import warnings

_BLOCK_MEMBERS = (ast.stmt, ast.excepthandler, ast.match_case)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def statement_lines(source: bytes | None) -> dict[int, set[int]]:
    """Map each line of code to the lines that Python may report when it runs: all those of its statement.

    Defining a function or a class is not running it, so their headers go by their bodies.
    """
    found: dict[int, set[int]] = {}

    def visit(node: ast.AST) -> set[int]:
        inner = [child for child in ast.iter_child_nodes(node) if isinstance(child, _BLOCK_MEMBERS)]
        body = set[int]().union(*map(visit, inner))
        if not isinstance(node, ast.stmt | ast.excepthandler) or _does_nothing(node):
            return body
        starts = [child.pattern.lineno if isinstance(child, ast.match_case) else _start(child) for child in inner]
        header = range(_start(node), max(min(starts, default=(node.end_lineno or 0) + 1), node.lineno + 1))
        signs = body if body and isinstance(node, _DEFINITIONS) else set(header)
        found.update(dict.fromkeys(header, signs))
        return body | signs

    try:
        with warnings.catch_warnings(action="ignore"):
            visit(ast.parse(source or b""))
    except (SyntaxError, ValueError):  # it may be for another version of Python
        return {line: {line} for line in range(1, (source or b"").count(b"\n") + 2)}
    return found


def _start(node: ast.stmt | ast.excepthandler) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _does_nothing(node: ast.AST) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Global | ast.Nonlocal)
