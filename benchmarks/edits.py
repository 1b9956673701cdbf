"""python -m benchmarks.edits PROGRAM... [--edits N] [--seed N]: does diff name the line of one random edit?

A program is one seeded file that prints its result. Each edit changes a constant, an operator, an argument or an axis,
or drops a line. In every second case, three other lines are respelled too. An edit counts only if the program still
runs and, without twinrun, ends with other weights or prints other numbers. It is named if a line of its statement is
among the first two lines of either side, in the first cause.
"""

import argparse
import ast
import os
import pickle
import random
import re
import runpy
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.measure import scratch_folder
from tests.diagnosis.forked import quick_diff
from twinrun import TwinrunError

OPERATORS = {ast.Add: "-", ast.Sub: "+", ast.Mult: "/", ast.Div: "*"}
FUNCTIONS = {"sum": "mean", "mean": "sum", "relu": "tanh", "tanh": "sigmoid", "sigmoid": "tanh", "sin": "cos"}
FUNCTIONS |= {"cos": "sin", "exp": "sigmoid", "softmax": "log_softmax", "ReLU": "ELU", "Tanh": "Sigmoid"}
RESPELLINGS = {
    ast.Add: "((A) / 3 + (B) / 3) * 3",
    ast.Sub: "-((B) / 3 - (A) / 3) * 3",
    ast.Mult: "((A) / 3) * ((B) * 3)",
    ast.Div: "(A) * (1 / (B))",
}


@dataclass(frozen=True)
class Edit:
    kind: str
    statement: range  # its lines
    node: ast.expr | ast.stmt  # on one line
    text: str

    def applied(self, source: str) -> str:
        lines = source.encode().split(b"\n")
        line = lines[self.node.lineno - 1]
        lines[self.node.lineno - 1] = (
            line[: self.node.col_offset] + self.text.encode() + line[self.node.end_col_offset :]
        )
        return b"\n".join(lines).decode()


@dataclass(frozen=True)
class Outcome:
    numbers: np.ndarray  # all that it printed, and its last weights
    lines: set[int]  # that ran

    def is_like(self, other: "Outcome") -> bool:
        return self.numbers.shape == other.numbers.shape and np.allclose(self.numbers, other.numbers, 1e-3, 1e-5)


def run_plainly(source: str) -> Outcome | None:
    Path("plain.py").write_text(source)
    if child := os.fork():
        return None if os.waitpid(child, 0)[1] else pickle.loads(Path("outcome").read_bytes())
    try:
        signal.alarm(60)
        weights, lines = {}, set()

        def keep_weights(optimizer, *_):
            weights.update({id(w): w for group in optimizer.param_groups for w in group["params"]})

        def note_line(frame, *_):
            return lines.add(frame.f_lineno) or note_line if frame.f_code.co_filename == "plain.py" else None

        register_optimizer_step_post_hook(keep_weights)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        sys.argv = ["plain.py"]
        sys.settrace(note_line)
        with redirect_stdout(StringIO()) as output:
            runpy.run_path("plain.py", run_name="__main__")
        printed = [float(number) for number in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?|nan|inf", output.getvalue())]
        numbers = np.concatenate([printed, *(w.detach().flatten() for w in weights.values())])
        Path("outcome").write_bytes(pickle.dumps(Outcome(numbers, lines)))
        os._exit(0)
    finally:
        os._exit(1)


def expressions(source: str, ran: set[int]) -> Iterator[tuple[range, ast.AST, ast.AST]]:
    """Yield each one-line node that ran, after the lines of its statement, and with its parent."""
    for statement in ast.walk(ast.parse(source)):
        is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return)
        if is_simple and statement.lineno in ran and not re.search(r"print\(|seed\(|super\(", ast.unparse(statement)):
            lines = range(statement.lineno, statement.end_lineno + 1)
            family = [(statement, statement)] + [(c, p) for p in ast.walk(statement) for c in ast.iter_child_nodes(p)]
            yield from ((lines, n, p) for n, p in family if getattr(n, "lineno", 0) == getattr(n, "end_lineno", -1))


def edits_of(source: str, ran: set[int]) -> Iterator[Edit]:
    for lines, node, parent in expressions(source, ran):
        match node:
            case ast.keyword(arg="dim" | "axis", value=value) if re.fullmatch(r"-?\d", axis := ast.unparse(value)):
                yield Edit("axis", lines, value, "1" if axis == "0" else "0")
            case ast.Constant(value=bool(flag)):
                yield Edit("argument", lines, node, str(not flag))
            case ast.Constant(value=int(number) | float(number)) if getattr(parent, "arg", "") not in ("dim", "axis"):
                kind = "argument" if isinstance(parent, ast.keyword) else "constant"
                yield Edit(kind, lines, node, str(number + 1 if isinstance(number, int) else number * 1.5 or 0.1))
            case ast.BinOp(op=op) if type(op) in OPERATORS:
                text = f"(({ast.unparse(node.left)}) {OPERATORS[type(op)]} ({ast.unparse(node.right)}))"
                yield Edit("operator", lines, node, text)
            case ast.Attribute(attr=name) if name in FUNCTIONS:
                yield Edit("operator", lines, node, f"({ast.unparse(node.value)}).{FUNCTIONS[name]}")
            case ast.Expr(value=ast.Call()) | ast.AugAssign():
                yield Edit("dropped line", lines, node, "pass")
            case ast.Assign(targets=[ast.Name(id=name)]) if re.search(rf"\b{name}\b", ast.unparse(node.value)):
                yield Edit("dropped line", lines, node, "pass")


def respellings_of(source: str, ran: set[int]) -> Iterator[Edit]:
    for lines, node, _ in expressions(source, ran):
        if isinstance(node, ast.BinOp) and type(node.op) in RESPELLINGS:
            parts = {"A": ast.unparse(node.left), "B": ast.unparse(node.right)}
            text = re.sub("[AB]", lambda letter, parts=parts: parts[letter[0]], RESPELLINGS[type(node.op)])
            yield Edit("respelling", lines, node, f"({text})")
        elif isinstance(node, ast.Assign | ast.Return) and isinstance(node.value, ast.Call):
            yield Edit("respelling", lines, node.value, f"({ast.unparse(node.value)} / 3 * 3)")


def cases(source: str, count: int, draw: random.Random) -> Iterator[tuple[Edit, str, bool]]:
    """Yield an edit, the edited source, and whether that is respelled too. Each kind of edit is as likely."""
    original = run_plainly(source)
    assert original, "the program does not run"
    edits, respellings = list(edits_of(source, original.lines)), list(respellings_of(source, original.lines))
    harmless: list[Edit] = []
    for respelling in draw.sample(respellings, len(respellings)):
        is_free = len(harmless) < 6 and all(respelling.statement != other.statement for other in harmless)
        if is_free and (outcome := run_plainly(respelling.applied(source))) and outcome.is_like(original):
            harmless.append(respelling)
    while count and edits:
        kind = draw.choice(sorted({edit.kind for edit in edits}))
        edits.remove(edit := draw.choice([edit for edit in edits if edit.kind == kind]))
        others = [other for other in harmless if other.statement != edit.statement] * (count % 2)
        edited = edit.applied(source)
        for respelling in draw.sample(others, min(3, len(others))):
            edited = respelling.applied(edited)
        if (outcome := run_plainly(edited)) and not outcome.is_like(original):
            count -= 1
            yield edit, edited, bool(others)


def score(program: Path, count: int, seed: int, tally: Counter[str]) -> None:
    source = program.read_text()
    with scratch_folder():
        Path("a.py").write_text(source)
        for number, (edit, edited, respelled) in enumerate(
            cases(source, count, random.Random(f"{seed} {program.name}"))
        ):
            Path("b.py").write_text(edited)
            try:
                found = quick_diff(Path(f"out-{number}"))
            except TwinrunError as error:  # as when the edit leaves the program with nothing to compute
                tally.update(["edits", "trouble"] + ["respelled"] * respelled)
                print(f"  {program.name}, {edit.kind} at {edit.node.lineno}: {error}", flush=True)
                continue
            lines = [line for cause in found.causes[:1] for line in cause.lines if line.where[1:5] == ".py:"]
            named = [int(line.where[5:]) for side in "BA" for line in [x for x in lines if x.side == side][:2]]
            is_named, is_confirmed = (
                not set(named).isdisjoint(edit.statement),
                found.causes and found.causes[0].confirmed,
            )
            grades = {"edits": True, "respelled": respelled, "named": is_named, "cleared": not found.causes}
            grades |= {"confirmed": is_confirmed, "confirmed at other lines": is_confirmed and not is_named}
            tally.update(name for name, holds in grades.items() if holds)
            if not is_named:
                kinds = [(cause.kind, cause.confirmed) for cause in found.causes]
                print(
                    f"  {program.name}, {edit.kind} at {edit.node.lineno}: {edit.text} gave {kinds} at {named}",
                    flush=True,
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", nargs="+", type=lambda name: Path(name).resolve())
    parser.add_argument("--edits", type=int, default=6, help="for each program")
    parser.add_argument("--seed", type=int, default=0)
    arguments, total = parser.parse_args(), Counter[str]()
    for path in arguments.programs:
        score(path, arguments.edits, arguments.seed, own := Counter[str]())
        total += own
        print(f"{path.name}: {own['named']} of {own['edits']} named", flush=True)
    print(
        ", ".join(
            f"{total[name]} {name}"
            for name in ("edits", "respelled", "named", "cleared", "trouble", "confirmed", "confirmed at other lines")
        )
    )
