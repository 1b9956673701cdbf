"""Prove which changes make B train otherwise than A, by undoing them in a sandbox, and write the patch.

  twinrun blame a.py b.py
  twinrun blame "train.py --lr 0.1" "SEED=1 train.py --lr 0.2 --amp"
  twinrun blame train.py --rev main
  twinrun blame train.py --rev v1.0..v1.1 --seeds 20

Exit status: 0 if no change alters training, 1 if some do, 2 for trouble, or if the changes do not explain the runs.
"""

import argparse

from twinrun.cli.options import add_isolation, add_limits, add_output, add_python, add_revisions, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a script or a quoted command")
    parser.add_argument("b", metavar="B", nargs="?", help="another; or give --rev")
    add_revisions(parser)
    parser.add_argument("--seeds", type=int, metavar="N", help="also measure each culprit's effect on the score")
    parser.add_argument("--metric", metavar="REGEX", help="finds the score in the output, as in compare")
    parser.add_argument("--higher-is-better", action="store_true", help="for --metric")
    add_output(parser)
    add_limits(parser)
    add_python(parser)
    add_isolation(parser)


def run(arguments: argparse.Namespace) -> int:
    from twinrun.blaming.api import blame
    from twinrun.blaming.report import describe_blame
    from twinrun.common.files import to_json

    found = blame(**{name: value for name, value in vars(arguments).items() if name != "json"}, say=say)
    print(to_json(found).rstrip() if arguments.json else describe_blame(found))
    return {"harmless": 0, "found": 1}.get(found.verdict, 2)
