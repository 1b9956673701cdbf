import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Two test processes share two cores. Set before torch is imported, and inherited by every child.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not strict JSON")

        return json.loads(self.out, parse_constant=refuse)

    def refused(self, *words):
        """Assert exit status 2, with a message that holds every word and no traceback."""
        assert self.status == 2, self
        assert "Traceback" not in self.err
        for word in words:
            assert word in " ".join(self.err.split()), self.err


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a twinrun command in this process, which spares each test the import of torch."""
    from twinrun.cli.main import main

    monkeypatch.setattr("gc.freeze", lambda: None)

    def run(*arguments):
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    """Put a user's module, `mine`, into the working folder. Importing it leaves a file named `imported`."""
    monkeypatch.setattr(sys, "path", sys.path[:])
    shutil.copy(ROOT / "tests/training/mine.py", tmp_path)
    yield
    sys.modules.pop("mine", None)


@pytest.fixture
def warm():
    """Start the scripts that this test records in forks, with torch loaded."""
    from diagnosis.forked import warm_starts

    with warm_starts():
        yield


@pytest.fixture
def train(cli):
    """Train into a folder, and return its result.json."""

    def run(*overrides, folder="run"):
        outcome = cli("train", *overrides, f"hydra.run.dir={folder}")
        assert outcome.status == 0, outcome
        return result_of(folder)

    return run


@pytest.fixture(scope="session")
def _one_epoch(tmp_path_factory):
    import twinrun

    return twinrun.train("trainer.max_epochs=1", out=tmp_path_factory.mktemp("iris")).folder


@pytest.fixture
def iris_run(_one_epoch, in_empty_folder):
    """Copy a finished run of one epoch into `run`, which is quicker than training it."""
    shutil.copytree(_one_epoch, "run")


def quick(count, cases):
    """Mark all but the first `count` of a test's cases as exhaustive."""
    rest = (case if isinstance(case, tuple) else (case,) for case in cases[count:])
    return [*cases[:count], *(pytest.param(*case, marks=pytest.mark.exhaustive) for case in rest)]


def result_of(folder):
    return json.loads(Path(folder, "result.json").read_text())


def start(*arguments, **options):
    command = [sys.executable, "-m", "twinrun", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process):
    out, err = process.communicate(timeout=300)
    return Outcome(process.returncode, out, err)


def wait_until(condition, process):
    for _ in range(12_000):
        if condition():
            return
        try:
            process.wait(0.01)
        except subprocess.TimeoutExpired:
            continue
        raise AssertionError(f"it ended first: {finish(process)}")
    raise AssertionError("timed out")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no GPU")
    if marker := item.get_closest_marker("since_torch"):
        import torch

        if torch.__version__ < marker.args[0]:
            pytest.skip(f"needs torch {marker.args[0]}")
