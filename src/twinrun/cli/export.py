"""Write a run or a search's ensemble, with its encoding, as one ONNX file that needs neither torch nor twinrun.

twinrun export outputs/RUN --output model.onnx
"""

import argparse
from pathlib import Path

from twinrun.cli.options import add_trust


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a folder that `twinrun train` or `tune` made")
    parser.add_argument("--output", type=Path, metavar="FILE", required=True, help="a name that ends in .onnx")
    add_trust(parser)


def run(arguments: argparse.Namespace) -> int:
    from twinrun.training.api import export

    export(arguments.run, arguments.output, trust=arguments.trust)
    return 0
