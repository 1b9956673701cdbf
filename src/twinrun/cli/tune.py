"""Search for good settings, save an ensemble of the winner, and score it on rows that the search never saw.

twinrun tune data=table data.path=houses.csv data.target=price --out outputs/houses
twinrun tune 'optimizer.lr=interval(0.001,0.1)' model.activation=relu,tanh --trials 30
"""

import argparse

from twinrun.cli.options import add_configs, add_launcher, add_output, add_trust, positive_float, positive_int, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "overrides", nargs="*", metavar="KEY=VALUE", help="KEY=A,B and KEY=interval(LOW,HIGH) replace the default space"
    )
    add("--seconds", type=positive_float, metavar="S", help="for the whole command, less compilation (default: 60)")
    add("--trials", type=positive_int, metavar="N", help="in place of --seconds; the search is then repeatable")
    add("--threads", type=positive_int, metavar="N", help="default: all cores, or 1 per shard")
    add_output(parser)
    add_configs(parser)
    add_trust(parser)
    add("--resume", metavar="DIR", help="continue a search, with more --seconds or --trials if you like")
    add_launcher(parser)


def run(arguments: argparse.Namespace) -> int:
    from twinrun.common.files import to_json
    from twinrun.training.config.compose import read_values
    from twinrun.tuning.api import tune

    options = {name: value for name, value in vars(arguments).items() if name not in ("overrides", "json")}
    options["submitit"] = read_values(arguments.submitit)
    tuning = tune(*arguments.overrides, **options, say=say)
    from twinrun.tuning.report import describe_tuning  # after the call, whose clock counts the imports

    print(to_json(tuning).rstrip() if arguments.json else describe_tuning(tuning))
    return 0
