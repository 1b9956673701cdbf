"""Say whether a change matters, over many paired seeds. The first value, or A, is the baseline.

twinrun compare data.shuffle=false,true --seeds 1000
twinrun compare optimizer.lr=0.003,0.01 data=table data.path=houses.csv data.target=price
twinrun compare outputs/RUN_A outputs/RUN_B
twinrun compare a.py b.py --seeds 20 --metric 'accuracy: (\\S+)' --higher-is-better
"""

import argparse

from twinrun.cli.options import (
    add_configs,
    add_isolation,
    add_launcher,
    add_output,
    add_python,
    add_revisions,
    add_trust,
    positive_int,
    say,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("arguments", nargs="*", metavar="KEY=A,B | A B", help="settings; or two run folders, scripts or commands")
    add("--seeds", type=int, metavar="N", help="default: 200, or 20 for scripts and the lightning engine")
    add(
        "--score",
        choices=["final", "best", "test"],
        help="the last epoch (default), the best, or the best on test rows",
    )
    add("--margin", type=float, metavar="FRACTION", help="a change that counts as none: 0.05, or 0.01 for accuracy")
    add("--engine", choices=["auto", "kernel", "batched", "lightning"], default="auto")
    add("--threads", type=positive_int, metavar="N", help="default: all cores, or 1 per shard")
    add("--metric", metavar="REGEX", help="finds a script's score in its output; for settings, a metric's name")
    add("--higher-is-better", action="store_true", help="for --metric")
    add_output(parser)
    add_configs(parser)
    add_revisions(parser)
    add_python(parser)
    add_trust(parser)
    add_isolation(parser)
    add("--resume", metavar="DIR", help="continue a study, with more --seeds if you like")
    add_launcher(parser)


def run(arguments: argparse.Namespace) -> int:
    from twinrun.common.files import to_json
    from twinrun.comparing.api import compare
    from twinrun.comparing.report import describe_study
    from twinrun.training.config.compose import read_values

    options = {name: value for name, value in vars(arguments).items() if name not in ("arguments", "json")}
    options["submitit"] = read_values(arguments.submitit)
    study = compare(*arguments.arguments, **options, say=say)
    print(to_json(study).rstrip() if arguments.json else describe_study(study))
    return 0
