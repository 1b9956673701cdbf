"""How compare and tune begin in a folder, and continue there later.

Both store a plan first, and then each finished block of seeds as a file of its own. To resume is to check that the
plan is still the stored one, and to run the blocks that have no file.
"""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from twinrun.common.cluster.queue import JobLost
from twinrun.common.files import claim, to_json, write_text
from twinrun.common.signals import Terminated
from twinrun.errors import TwinrunError

_Plan = TypeVar("_Plan")


@dataclass(frozen=True)
class ResumableFolder(ABC, Generic[_Plan]):
    path: Path
    command: ClassVar[str]  # compare or tune
    noun: ClassVar[str]  # study or search, which also names the plan's file
    unit: ClassVar[str]  # seeds or trials

    @property
    def plan_file(self) -> Path:
        return self.path / f"{self.noun}.json"

    @abstractmethod
    def begin(self, plan: _Plan) -> _Plan:
        """Store a plan in a folder that has none, and return it as it was stored."""

    @abstractmethod
    def continued(self, plan: _Plan) -> _Plan | None:
        """Return `plan` with the progress that the folder holds, or None if the folder's plan is another."""

    def write_plan(self, plan: _Plan) -> None:
        write_text(self.plan_file, to_json(plan))

    def require_plan(self) -> None:
        if not self.plan_file.exists():
            raise TwinrunError(
                f"{self.path} holds no {self.noun}. Give the folder that `twinrun {self.command}` printed."
            )

    def changed_input(self, name: str | None) -> TwinrunError:
        return TwinrunError(f"{name} has changed since the {self.noun} began. Restore it, or start a new {self.noun}.")

    @contextmanager
    def opened(self, plan: _Plan, flags: Sequence[str] | None, say: Callable[[str], None]) -> Iterator[_Plan]:
        """Lock the folder, and yield the plan to run. If the block is cut short, say how to continue.

        `flags` follow `--resume DIR` in that advice. They are None for work that `--resume` cannot continue.
        """
        command = shlex.join(["twinrun", self.command, "--resume", str(self.path), *(flags or ())])
        advice = "" if flags is None else f" The finished {self.unit} are kept. To continue: {command}"
        with claim(self.path, check=None):
            try:
                current = self.continued(plan) if self.plan_file.exists() else self.begin(plan)
                if current is None:
                    raise TwinrunError(
                        f"{self.path} holds another {self.noun}, or its input has changed. "
                        "Choose another folder with --out."
                    )
                yield current
            except JobLost as error:
                raise TwinrunError(f"{error}.{advice}") from None
            except (KeyboardInterrupt, Terminated):
                say(f"Interrupted.{advice}")
                raise
