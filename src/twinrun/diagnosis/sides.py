"""What a diff is given: a script or command, a run folder, or a saved trace."""

import os
import secrets
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from twinrun.errors import TwinrunError
from twinrun.settings import Settings
from twinrun.trace.launch import Command, record
from twinrun.trace.recording.session import Options
from twinrun.trace.trace import Trace
from twinrun.training.folder import RunFolder
from twinrun.training.trust import require_trust


@dataclass
class Side:
    text: str
    command: Command | None = None  # None for a saved trace
    run: RunFolder | None = None
    saved: Trace | None = None
    hash_seed: str = ""
    notes: list[str] = field(default_factory=list)

    @staticmethod
    def parse(text: str, trust: bool = False) -> "Side":
        if not os.path.isdir(text):  # noqa: PTH112  (Path raises on long text)
            return Side(text, Command.parse(text))
        path = Path(text)
        if (path / "trace.json").exists() or (path / "events.jsonl").exists():
            return Side(text, saved=Trace.load(path))
        if not RunFolder(path).holds_run:
            raise TwinrunError(f"{text} is neither a run folder nor a trace. Give a folder that train or record made.")
        run = RunFolder(path)
        require_trust(run.read_settings(), trust, text, "add --trust")
        if not run.read_result().losses:
            raise TwinrunError(
                f"The run {text} has not finished an epoch. Continue it with: twinrun train resume={text}"
            )
        if run.read_settings().trainer.devices > 1:
            raise TwinrunError(
                f"The run {text} is distributed, and twinrun records one process only. Use trainer.devices=1."
            )
        return Side(text, Command(text, ["-m", "twinrun.training.replay", text], sys.executable), run)

    @property
    def settings(self) -> Settings | None:
        return self.run.read_settings() if self.run else None

    def trace(self, folder: Path, options: Options, same_hashes: bool = False) -> Trace:
        """Python's string hashes are as random as ever, but we draw their seed, so that it can be repeated."""
        if self.command is None:
            assert self.saved is not None
            return self.saved.cut(options.max_steps)
        hash_seed = self.hash_seed if same_hashes else str(1 + secrets.randbelow(2**32 - 1))
        self.hash_seed = self.hash_seed or hash_seed
        environment = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", hash_seed)} | self.command.environment
        trace = record(replace(self.command, environment=environment), folder, options)
        if self.run:
            self.notes = [line.strip() for line in (folder / "stdout.log").read_text().splitlines()]
        return trace
