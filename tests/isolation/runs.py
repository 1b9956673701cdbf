"""Run a small program in isolation, without the cost of torch."""

import itertools
import sys
from pathlib import Path

from twinrun.isolation.runs import Isolation, Protection
from twinrun.recording.command import Command
from twinrun.recording.options import Options

numbers = itertools.count()


def python(code, *arguments):
    return Command("the script", ["-S", "-c", code, *arguments], python=sys.executable)


def shell(code):
    return Command("the script", ["bash", "-ec", code], python=None)


def run(command, **protection):
    """Return the lines of output, the errors, and the notes for the answer."""
    out = Path("outputs", f"run-{next(numbers)}")
    out.mkdir(parents=True)
    isolation = Isolation(out, Protection(**protection))
    isolation.profile(command, out / "a", Options())
    return (out / "a/stdout.log").read_text().splitlines(), (out / "a/stderr.log").read_text(), isolation.notes


def output_of(command, **protection):
    lines, errors, _ = run(command, **protection)
    assert not errors
    return [line for line in lines if line != "outputs"]
