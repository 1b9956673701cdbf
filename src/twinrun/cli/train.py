"""Train one model, or with -m a sweep. Settings are Hydra overrides.

twinrun train data.shuffle=false
twinrun train data=table data.path=houses.csv data.target=price
twinrun train -m data.shuffle=true,false trainer.accelerator=cpu,gpu
twinrun train --config-dir my_configs experiment=mine
twinrun train resume=outputs/RUN
"""

import argparse
import os

from twinrun.cli.options import add_configs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="`--cfg job` lists the keys")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
    add_configs(parser)
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"], help="print the settings and stop")
    parser.add_argument("-p", "--package", metavar="KEY", help="with --cfg, print only this part")
    parser.add_argument("--resolve", action="store_true", help="with --cfg, fill in interpolations")
    parser.add_argument("--info", action="store_true", help="print Hydra's plugins and search path, and stop")


def run(arguments: argparse.Namespace) -> int:
    # torch's idle threads spin for milliseconds by default. On a busy machine, that makes a run fifty times as slow.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    from twinrun.cli import jobs
    from twinrun.errors import TwinrunError
    from twinrun.training.config.app import App
    from twinrun.training.config.command import plan_command, show
    from twinrun.training.config.single import RunPlan

    app = App(arguments.config_dir, arguments.config_name)
    details = ["--resolve"] * arguments.resolve + ([f"--package={arguments.package}"] if arguments.package else [])
    if details and not arguments.cfg:
        raise TwinrunError("--resolve and --package say how to print the settings. Add --cfg job.")
    if arguments.cfg or arguments.info:
        show(app, ["--cfg", arguments.cfg, *details] if arguments.cfg else ["--info"], arguments.overrides)
        return 0
    plan = plan_command(app, arguments.overrides, arguments.multirun)
    return jobs.train_one(plan) if isinstance(plan, RunPlan) else jobs.train_sweep(plan)
