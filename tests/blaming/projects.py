"""A small script and a small repository to blame, and a server from which all their trials start."""

import atexit
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

from twinrun.recording.warm import WarmStarts

SCRIPT = """import os, sys
import torch

torch.manual_seed(0)
x, y = torch.randn(32, 3), torch.randn(32, 1)
model = torch.nn.Linear(3, 1)

rate = 0.1
decay = 0.0
title = "run"

noise = 0.0

noisy = False
print(title)
optimizer = torch.optim.SGD(model.parameters(), rate, weight_decay=decay)
for step in range(12):
    inputs = x[:16] + noise * noisy
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), y[:16]).backward()
    optimizer.step()
    # after each update

print(torch.nn.functional.mse_loss(model(x[16:]), y[16:]).item())
"""
LATE = {"# after each update": 'optimizer.param_groups[0]["lr"] *= 0.5 if step == 7 else 1'}
READS_IGNORED = "assert open('last.pt').read() == 'precious'"
HARMLESS = {"import os, sys": "import math, os, sys", "model = torch": "pi = math.pi\nmodel = torch"}


def edited(changes, text=SCRIPT):
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return text


def git(*arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(files):
    write(files)
    git("add", *files)
    git("commit", "-m", "change")
    return git("rev-parse", "--short", "HEAD")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).write_text(text)


def contents(folder):
    """Return all that a folder holds, but twinrun's outputs."""
    paths = [path for path in Path(folder).rglob("*") if "outputs" not in path.relative_to(folder).parts]
    return {path: path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes() for path in paths}


@cache
def _servers():
    atexit.register((servers := WarmStarts()).close)
    return servers


def warm_start(command, environment, folder):
    """A Starter whose servers outlive the test, as importing torch takes longer than most tests do."""
    return _servers()(command, {k: v for k, v in environment.items() if k != "PYTEST_CURRENT_TEST"}, folder)


def _lent_server():
    return mock.Mock(wraps=warm_start, close=lambda: None, prepare=lambda command: None)


@contextmanager
def shared_server():
    """Let blame and `diff --rev` use `warm_start`."""
    with (
        mock.patch("twinrun.blaming.run.WarmStarts", _lent_server),
        mock.patch("twinrun.recording.warm.WarmStarts", _lent_server),
    ):
        yield
