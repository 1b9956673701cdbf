"""Values that a run keeps from one step to the next: their names, their last writes, and the writes that it skips."""

import ast
from collections.abc import Iterator

from twinrun.diagnosis.by_value.matching import Run
from twinrun.diagnosis.by_value.walk import Parting
from twinrun.recording.records import own_line
from twinrun.recording.tape import Entry, Tape


def remarks(run: Run, parting: Parting) -> Iterator[str]:
    """Yield what the answer should say about a run's state at the place where the runs part."""
    if cached_cast(run, parting):
        yield f"{run.name} uses a cast of a weight that autocast has kept since an earlier update."
    if skipped := skipped_write(run, parting):
        yield f"{run.name} has not run the line that writes {skipped[0]}."
    entry = run[run.of(parting.at)]
    if entry.written_in:
        yield f"{run.name} last wrote it at update {entry.written_in:,}."


def variable_of(entry: Entry) -> str:
    """A statement's entry has an operation like "x ="."""
    return entry.operation.removesuffix(" =") if entry.operation.endswith(" =") else entry.name


def cached_cast(run: Run, parting: Parting) -> str:
    """Autocast casts a weight once for as long as it is on. Return its line, if such a cast has outlived an update."""
    if parting.reason not in ("operand", "nothing", "call"):
        return ""
    at = run.of(parting.at)
    for start in (at, *run.inputs(at)):
        for position in _chain(run, start):
            is_earlier = position < run.tape.last_step <= max(start, at)
            if is_earlier and run[position].autocast and any(run[source].weight for source in run.inputs(position)):
                return run[position].autocast
    return ""


def skipped_write(run: Run, parting: Parting) -> tuple[str, str] | None:
    """If this run's value is older than the other's, return its variable, and a line that would write to it."""
    pair = parting.roots if parting.stage == "kept" else parting.operands or parting.at
    start = run.of(pair)
    is_stale = run.is_shared(start) and not run.other.is_shared(run.other.of(pair))
    if not is_stale or run.original(start) >= run.tape.last_step:
        return None
    for position in _chain(run, start):
        for name in filter(None, (run[position].name, *_assigned_at(run.tape, run[position].location))):
            if line := _unrun_write(run.tape, name):
                return name, line
    return None


def _chain(run: Run, position: int | None) -> Iterator[int]:
    """Yield a value, and each of which it is only a view or a copy."""
    while position is not None:
        yield position
        position = run.rearranged_from(position)


def _assigned_at(tape: Tape, location: str) -> list[str]:
    file, _, line = own_line(location).rpartition(":")
    assignments = (node for node in _nodes(tape, file) if isinstance(node, ast.Assign))
    there = (node for node in assignments if node.lineno <= int(line) <= (node.end_lineno or 0))
    return [ast.unparse(target) for node in there for target in node.targets]


def _unrun_write(tape: Tape, name: str) -> str:
    for file in tape.files:
        for node in _nodes(tape, file):
            if isinstance(node, ast.stmt) and f"{file}:{node.lineno}" not in tape.sources and name in _written_by(node):
                return f"{file}:{node.lineno}"
    return ""


def _written_by(statement: ast.stmt) -> Iterator[str]:
    """Yield what a statement changes, and all that this is a part of: for `a.b[i].mul_(2)`, also `a.b` and `a`."""
    match statement:
        case ast.Assign(targets=[target]) | ast.AugAssign(target=target):
            pass
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=target, attr=method))) if _changes_its_owner(method):
            pass
        case _:
            return
    yield ast.unparse(target)
    while isinstance(target, ast.Attribute | ast.Subscript):
        target = target.value
        yield ast.unparse(target)


def _changes_its_owner(method: str) -> bool:
    return method.endswith("_") or method == "load_state_dict"


def _nodes(tape: Tape, file: str) -> Iterator[ast.AST]:
    try:
        return ast.walk(ast.parse("".join(tape.files.get(file, ()))))
    except (SyntaxError, ValueError):
        return iter(())
