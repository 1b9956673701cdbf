"""Run a script once and save its trace, which `twinrun diff` accepts as a side.

twinrun record "train.py --epochs 2" --out traces/before
"""

import argparse
from pathlib import Path

from twinrun.cli.options import add_limits, add_python, add_trust


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", metavar="SCRIPT", help="a script, a notebook, a quoted command or a run folder")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    add_limits(parser)
    add_python(parser)
    add_trust(parser)


def run(arguments: argparse.Namespace) -> int:
    from twinrun.diagnosis.sources import parse_source
    from twinrun.errors import TwinrunError
    from twinrun.recording.command import find_python
    from twinrun.recording.options import Options

    side = parse_source(arguments.script, arguments.trust, python=find_python(arguments.python))
    if not side.command:
        raise TwinrunError(f"{side.text} is a trace already. Give a script, or copy the folder.")
    trace = side.trace(arguments.out, Options(arguments.max_steps, arguments.timeout))
    stopped = "" if trace.complete else f", until {trace.ending.reason}"
    what = f"{len(trace.steps):,} updates" if trace.steps else "the results of a script that never trains"
    print(f"Recorded {what}{stopped}, in {arguments.out}", *side.notes(trace), sep="\n")
    return 0
