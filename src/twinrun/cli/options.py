"""Flags that several commands share."""

import argparse
import sys
from pathlib import Path

from twinrun.common.redaction import redact
from twinrun.common.text import printable


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def positive_float(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def add_limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--max-steps", type=positive_int, metavar="N", help="stop a script after N updates")
    parser.add_argument("--timeout", type=positive_float, metavar="SECONDS", help="stop a script after this long")


def add_configs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-cd", "--config-dir", type=Path, metavar="DIR", help="your own configs, laid out as conf/ is")
    parser.add_argument("-cn", "--config-name", default="config", metavar="NAME", help="the primary config")


def add_revisions(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rev", metavar="OLD[..NEW]", help="one command at two git revisions; NEW is the working tree")


def add_python(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--python", metavar="PATH", help="runs a bare script or `python` (default: twinrun's own)")


def add_isolation(parser: argparse.ArgumentParser) -> None:
    add_no_sandbox(parser)
    parser.add_argument("--network", action="store_true", help="let every run reach the network, not just the first")


def add_no_sandbox(parser: argparse.ArgumentParser) -> None:
    purpose = "run in a plain copy of the project, where the kernel cannot protect your files"
    parser.add_argument("--no-sandbox", dest="sandbox", action="store_false", help=purpose)


def add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trust", action="store_true", help="let a stored run import the code that it names")


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document and nothing else")
    parser.add_argument("--out", metavar="DIR", help="the folder for results (default: a new one under outputs/)")


def add_launcher(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--launcher", choices=["local", "slurm", "submitit_local"], default="local", help="where the seeds run")
    add("--shards", type=positive_int, metavar="N", help="jobs to submit (default: 4)")
    add("--submitit", action="append", default=[], metavar="KEY=VALUE", help="e.g. slurm_partition=cpu")


def say(text: str) -> None:
    """Progress goes to standard error, so that standard output holds only the answer."""
    print(printable(redact(text)), file=sys.stderr, flush=True)
