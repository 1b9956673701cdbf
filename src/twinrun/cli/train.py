"""Train one model, or with -m a sweep. Settings are Hydra overrides.

twinrun train data.shuffle=false
twinrun train data=table data.path=houses.csv data.target=price
twinrun train -m data.shuffle=true,false trainer.accelerator=cpu,gpu
twinrun train resume=outputs/RUN
"""

import argparse
import os


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="`--cfg job` lists the keys")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"], help="print the settings and stop")
    parser.add_argument("--resolve", action="store_true", help="with --cfg, fill in interpolations")
    parser.add_argument("--info", action="store_true", help="print Hydra's plugins and search path, and stop")


def run(arguments: argparse.Namespace) -> int:
    # torch's idle threads spin for milliseconds by default. On a busy machine, that makes a run fifty times as slow.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    from twinrun.cli import jobs
    from twinrun.config.sweep import show

    if arguments.cfg or arguments.info:
        flags = ["--cfg", arguments.cfg] if arguments.cfg else ["--info"]
        show(flags + ["--resolve"] * arguments.resolve, arguments.overrides)
        return 0
    if arguments.multirun or "hydra.mode=MULTIRUN" in arguments.overrides:
        return jobs.train_sweep(arguments.overrides)
    return jobs.train_one(arguments.overrides)
