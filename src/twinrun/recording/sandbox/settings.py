"""What the launcher tells the sandbox. It is a file in the scratch copy, and a variable holds its path."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

VARIABLE = "TWINRUN_SANDBOX"
SCRATCH = "twinrun-scratch"  # the folder of the mirrors, within an output folder


@dataclass(frozen=True)
class Settings:
    top: str  # the folder that stands for "/"
    roots: list[str]  # the folders that were copied
    linked: list[str]  # where the links in them lead
    out: str  # twinrun's output folder
    log: str  # the file in which the processes note what they use
    watched: dict[str, list[int]] | None  # the changed Python files, with the lines to look out for. None: log nothing

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @staticmethod
    def inherited() -> "Settings":
        return Settings(**json.loads(Path(os.environ[VARIABLE]).read_text()))
