"""The life of one process's recording.

It starts before the script has imported torch, or later; attaches the probes as soon as torch is there; counts the
steps against the limits; and ends once, by undoing every patch. A forked child starts a session of its own.
"""

import os
import resource
import shutil
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from twinrun.recording.disk_space import cannot_write, is_disk_full
from twinrun.recording.options import STOP, Assignment
from twinrun.recording.processes import Process, steps_so_far
from twinrun.recording.recorder.environment import Environment
from twinrun.recording.recorder.file_writes import FileWrites
from twinrun.recording.recorder.journal import Guard, Journal
from twinrun.recording.recorder.patches import Patches
from twinrun.recording.recorder.printing import Printing
from twinrun.recording.recorder.seeds import Seeds
from twinrun.recording.records import Ending

if TYPE_CHECKING:  # it imports NumPy, which must wait for the script
    from twinrun.recording.recorder.arrays import Arrays

Status = Literal["finished", "stopped", "crashed", "declined"]
_FLUSH_SECONDS = 0.5


class Attachment(Protocol):
    """What a session keeps on torch."""

    def finish(self, ending: Ending) -> None:
        """Add what came after the last step."""

    def is_in_script(self) -> bool:
        """Whether the script's own code is running, and not a DataLoader's, say."""


class Session:
    current: ClassVar["Session | None"] = None

    def __init__(self, assignment: Assignment) -> None:
        self.assignment, self.options = assignment, assignment.options
        self.folder = Path(assignment.folder)
        self.journal = Journal(self.folder / f"process-{os.getpid()}-{time.time_ns()}", Path(assignment.home))
        self.patches = Patches()
        self.seeds = Seeds(self.journal, self.options.seed_shift)
        self._environment, self._process = Environment(), Process()
        self.arrays: Arrays | None = None  # once the script has imported NumPy
        self._attachment: Attachment | None = None
        self._steps_before = 0  # by the earlier stages of the run
        self._flushed = 0.0
        self._printed = (0, 0)
        self._is_unheard = False  # the launcher cannot be told that this process has ended

    def start(self, late: bool = False) -> None:
        """`late`: some of the script has run already, and may have set seeds and made models."""
        Session.current = self
        self._environment.watch(self.patches)
        self.seeds.watch(self.patches, assume_seeded=late)
        self.patches.after_import("torch", lambda: self._attach(late))
        if not self.options.profiler:
            self.patches.after_import("numpy", self._watch_arrays)
            Printing(self.journal, self._has_results).watch(self.patches)
        if self.options.watched_files:
            FileWrites(self.journal, self.options.watched_files, self.assignment.mirror).watch(self.patches)
        if self.options.imports_torch:
            with suppress(ImportError):
                import torch  # noqa: F401

        @self.patches.around(os, "_exit", hidden_from_compiler=False)
        def end_first(exit_now: Any, status: int) -> None:  # multiprocessing's children end so
            self.end("crashed" if status and self._process.steps else "finished", f"exited with {status}")
            exit_now(status)

    def step_done(self) -> None:
        process, step, now = self._process, self.journal.step, time.time()
        process.steps, process.ended = step, now
        if step == 1:
            process.began, (process.rank, process.ranks) = now, _rank()
            self._save_process(first=True)
        if now - self._flushed > _FLUSH_SECONDS:
            self._flushed = now
            self.journal.writer.flush()
            if (self.folder / STOP).exists():
                self.stop("Ctrl-C")
        if self.journal.writer.failure:
            self._halt("declined", "")
        if self.options.max_steps and self._steps_before + step >= self.options.max_steps:
            self.stop(f"--max-steps {self.options.max_steps}")
        if self.assignment.deadline and now > self.assignment.deadline:
            self.stop(f"--timeout {self.options.timeout:g}")

    def stop(self, reason: str) -> None:
        self._halt("stopped", reason)

    def decline(self, reason: str) -> None:
        self._halt("declined", reason)

    def end(self, status: Status, reason: str = "") -> None:
        if Session.current is not self:
            return
        Session.current = None
        ending = Ending(status, reason if status != "finished" else "")
        if self._attachment and status in ("finished", "stopped"):
            with Guard(self.journal, "what followed the last update"):
                self._attachment.finish(ending)
        elif self.arrays and status == "finished" and self._has_results():
            with Guard(self.journal, "its results"):
                self.arrays.tape.save(self.journal.writer.path(""))
                ending.has_tape = True
        self.patches.undo_all()
        if ending.has_tape and not self._process.steps:
            self._process.computed = True
            self._process.began = time.time()
        if not self._process.steps:  # else its first step has said so
            self._process.rank, self._process.ranks = _rank()
        if self._process.steps or self._process.computed or status != "finished":
            ending.steps, ending.printed = self.journal.step, self._printed
            ending.environment |= self._environment.describe()
            if sys.platform == "linux":
                ending.peak_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            self.journal.write(ending)
            self.journal.writer.flush()
            self._process.status, self._process.reason = status, ending.reason
            self._save_process()
            if failure := self.journal.writer.failure:
                self._give_up(failure)

    def _save_process(self, first: bool = False) -> None:
        try:
            self._flush_output()
            if first:
                self._printed = (self.folder / "stdout.log").stat().st_size, (self.folder / "stderr.log").stat().st_size
            self._process.save(self.journal.writer.path(""))
        except OSError as error:
            self.journal.writer.failure = error

    def _give_up(self, failure: OSError) -> None:
        """The records are of no use now, and deleting them makes room to say so."""
        shutil.rmtree(self.journal.writer.folder, ignore_errors=True)
        self._process.status, self._process.reason = "declined", cannot_write(self.folder, failure)
        try:
            self._process.save(self.journal.writer.path(""))
        except OSError:
            self._is_unheard = True

    def _has_results(self) -> bool:
        return bool(self.journal.step or (self.arrays and self.arrays.tape.marks.keys() & {"result", "array"}))

    def _watch_arrays(self) -> None:
        from twinrun.recording.recorder.arrays import Arrays

        if self.arrays is None:
            self.arrays = Arrays(self.journal, tapes_nodes=self.options.tape is not None)
            with Guard(self.journal, "arrays and ONNX sessions"), self.patches.all_or_none():
                self.arrays.watch(self.patches)

    def _attach(self, late: bool) -> None:
        """This runs within the script's `import torch`, which must never fail for our sake."""
        try:
            if self.options.profiler:
                from twinrun.recording.recorder.profiling import Profile

                self._attachment = Profile(self.journal, self.patches, self.options, lambda: self.stop(""))
            else:
                from twinrun.recording.recorder.probes.attach import Probes

                self._watch_arrays()
                self._steps_before = steps_so_far(self.folder)
                self._attachment = Probes(self, self._steps_before, late)
        except Exception as error:
            version = getattr(sys.modules["torch"], "__version__", "?")
            self.decline(
                f"cannot be recorded under {sys.executable}, with torch {version}: {error!r}. "
                "The recorder needs torch 2.4 or newer, and NumPy."
            )

    def _halt(self, status: Status, reason: str) -> None:
        """Not by an exception, which the script might catch, and then save a half-trained model."""
        if Session.current is self:
            self.end(status, reason)
            self.wait_for_launcher()

    def wait_for_launcher(self) -> None:
        """It ends all processes of the run at once. Without one, the script goes on unrecorded."""
        if self.assignment.lifeline:
            if self._is_unheard:
                os._exit(1)
            threading.Event().wait()

    def _flush_output(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except Exception as error:  # the script may have replaced or closed it
                if isinstance(error, OSError) and is_disk_full(error):
                    self.journal.writer.failure = error

    @staticmethod
    def after_fork() -> None:
        if parent := Session.current:
            in_script = parent._attachment is None or parent._attachment.is_in_script()
            parent.patches.undo_all()
            Session.current = None
            if in_script:
                Session(parent.assignment).start(late=True)


def _rank() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


os.register_at_fork(after_in_child=Session.after_fork)
