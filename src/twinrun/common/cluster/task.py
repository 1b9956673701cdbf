"""What runs inside a job: work that saves as it goes, and so can be stopped and requeued."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from twinrun.common.cores import available_cores
from twinrun.common.signals import Terminated, raise_on_signals
from twinrun.errors import TwinrunError


@dataclass
class Task:
    work: Callable[[], Any]
    progress: Callable[[], object] = lambda: None  # returns a value that changes whenever the work saves
    gpus: int = 0
    stalled: bool = False  # the job's previous start saved nothing

    def __call__(self) -> Any:
        """Return the work's result. A TwinrunError is returned too, as submitit would wrap it in a traceback."""
        # submitit ignores SIGTERM, so a preempted job would return as if it had finished.
        raise_on_signals()
        os.environ.setdefault("OMP_NUM_THREADS", str(available_cores()))
        self._at_start = self.progress()
        try:
            return self.work()
        except TwinrunError as error:
            return error
        except Terminated:
            sys.exit(143)  # with no result, as Slurm may start the job again

    def checkpoint(self) -> Any:
        """submitit calls this shortly before the time limit, and requeues what it returns."""
        from submitit.helpers import DelayedSubmission

        stalled = self.progress() == self._at_start
        if stalled and self.stalled:
            raise TwinrunError("The job reached its time limit twice with nothing new to save. Raise timeout_min.")
        return DelayedSubmission(replace(self, stalled=stalled))
