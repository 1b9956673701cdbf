"""Run an unmodified script with its seeds shifted."""

import math
import shutil
import tempfile
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from twinrun.comparing.engines.script_scores import ScriptScore, printed_score, recorded_loss
from twinrun.comparing.plan import Plan
from twinrun.errors import TwinrunError
from twinrun.isolation.runs import Isolation, Protection
from twinrun.recording.command import Command
from twinrun.recording.launch import Starter
from twinrun.recording.options import Options
from twinrun.training.folder import RunFolder


@dataclass(frozen=True)
class Scripts:
    """What a study of scripts runs. Its plan is stored, and so lacks the commands' secrets and files."""

    commands: tuple[Command, ...] = ()  # one for each arm
    protection: Protection = field(default_factory=Protection)
    out: Path | None = None  # the command's output folder, if the study is only a part of that

    @staticmethod
    def parse(texts: Iterable[str], python: str | None, protection: Protection) -> "Scripts":
        commands = (
            Command(text, ["-m", "twinrun.training.replay", text]) if is_run(text) else Command.parse(text, python)
            for text in texts
        )
        return Scripts(tuple(commands), protection)


def run_seed(
    plan: Plan, command: Command, seed: int, logs: Path, isolation: Isolation, starter: Starter, cancel: threading.Event
) -> tuple[ScriptScore, int]:
    """Return the score and the number of updates. Seed 0 is the script as it is written.

    A script that crashes has not diverged, and says nothing about which arm is better, so it ends the study.
    """
    options = Options(seed_shift=seed)
    if is_run(command.text):
        command = replace(command, arguments=[*command.arguments, str(seed)])
        options = Options()
    # One thread, so that scores do not depend on how many scripts run side by side.
    command = replace(command, environment={"OMP_NUM_THREADS": "1"} | command.environment)
    logs.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"seed-{seed}-", dir=logs))
    is_first = seed == plan.first_seed
    try:
        trace = isolation.record(command, folder, options, is_first=is_first, starter=starter, cancel=cancel)
        if not trace.steps:
            raise TwinrunError(f"{command.text} never trained, so it has no score to compare. Try `twinrun diff`.")
        if is_run(command.text):
            loss = "mse_loss" if RunFolder(Path(command.text)).read_result().task == "regression" else "cross_entropy"
            score = ScriptScore(printed_score(trace, r"^val/loss (\S+)").series, "the validation loss", loss)
        else:
            score = printed_score(trace, plan.metric) if plan.metric else recorded_loss(trace)
    except TwinrunError as error:
        if is_first:
            raise
        raise TwinrunError(f"With its seeds shifted by {seed}, {error}") from None
    if all(map(math.isfinite, score.series)):
        shutil.rmtree(folder)  # the logs of runs that diverged stay
    on_gpu = trace.ending.environment.get("device", "cpu") != "cpu"
    return replace(score, on_gpu=on_gpu, ranks=trace.ranks, notes=(*command.notes, *isolation.notes)), len(trace.steps)


def is_run(text: str) -> bool:
    return RunFolder(Path(text[:255])).holds_run
