"""Run a script once and save its trace, which `twinrun diff` accepts as a side.

twinrun record "train.py --epochs 2" --out traces/before
"""

import argparse
from pathlib import Path

from twinrun.cli.options import add_limits, add_no_sandbox, add_python, add_trust


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", metavar="SCRIPT", help="a script, a notebook, a quoted command or a run folder")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    add_limits(parser)
    add_python(parser)
    add_trust(parser)
    add_no_sandbox(parser)


def run(arguments: argparse.Namespace) -> int:
    from twinrun.common.redaction import redact
    from twinrun.diagnosis.recording import record_side
    from twinrun.recording.options import Options

    options = Options(arguments.max_steps, arguments.timeout)
    trace, notes = record_side(
        arguments.script,
        arguments.out,
        options,
        python=arguments.python,
        trust=arguments.trust,
        sandbox=arguments.sandbox,
    )
    stopped = "" if trace.complete else f", until {trace.ending.reason}"
    what = f"{len(trace.steps):,} updates" if trace.steps else "the results of a script that never trains"
    print(f"Recorded {what}{stopped}, in {arguments.out}", *map(redact, notes), sep="\n")
    return 0
