"""Only each side's first run reaches another host. Both hosts here are network namespaces that the test makes."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from blaming.projects import edited, write
from conftest import Outcome, wait_until
from isolation.runs import output_of, python

OURS, TRACKER = "10.99.0.1", "10.99.0.2"
SERVER = f"""
import selectors, socket
stream, datagrams = socket.create_server(("{TRACKER}", 8000)), socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(("{TRACKER}", 8000))
waiting = selectors.DefaultSelector()
waiting.register(stream, selectors.EVENT_READ, lambda: stream.accept()[0].recv(99))
waiting.register(datagrams, selectors.EVENT_READ, lambda: datagrams.recv(99))
log = open("heard", "wb", buffering=0)
while ready := waiting.select(300):
    log.write(ready[0][0].data() + b"\\n")
"""
REPORTING = f"""
import contextlib, socket
with socket.create_server(("{OURS}", 0)) as rank:
    socket.create_connection(rank.getsockname())
there, datagrams = ("{TRACKER}", 8000), socket.socket(type=socket.SOCK_DGRAM)
for send in (
    lambda: socket.create_connection(there).send(b"stream"),
    lambda: datagrams.sendto(b"datagram", there),
    lambda: datagrams.sendmsg([b"message"], [], 0, there),
):
    with contextlib.suppress(OSError):
        send()
rate = 0.1"""


@pytest.fixture
def twinrun_beside_a_tracker():
    if os.getuid() or not shutil.which("ip"):
        pytest.skip("it takes root and iproute2 to make hosts")
    ours, tracker = (f"twinrun-{name}-{os.getpid()}" for name in ("ours", "tracker"))

    def ip(*arguments):
        subprocess.run(["ip", *arguments], check=True)

    def twinrun(*arguments):
        line = ["ip", "netns", "exec", ours, sys.executable, "-m", "twinrun", *arguments]
        done = subprocess.run(line, capture_output=True, text=True, timeout=300)
        return Outcome(done.returncode, done.stdout, done.stderr)

    with ExitStack() as stack:
        for host in (ours, tracker):
            ip("netns", "add", host)
            stack.callback(ip, "netns", "delete", host)
        ip("-n", ours, "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", tracker)
        for host, address in ((ours, OURS), (tracker, TRACKER)):
            ip("-n", host, "address", "add", f"{address}/24", "dev", "wire")
            ip("-n", host, "link", "set", "wire", "up")
            ip("-n", host, "link", "set", "lo", "up")
        server = stack.enter_context(subprocess.Popen(["ip", "netns", "exec", tracker, sys.executable, "-c", SERVER]))
        stack.callback(server.kill)
        wait_until(Path("heard").exists, server)
        yield twinrun


def write_sides(prologue):
    script = edited({"rate = 0.1": prologue})
    write({"a.py": script, "b.py": edited({"rate = 0.1": "rate = 0.2"}, script)})


@pytest.mark.exhaustive
@pytest.mark.parametrize("command", ["diff", "blame", "compare --seeds 3"])
def test_a_tracker_hears_of_two_runs(twinrun_beside_a_tracker, command):
    write_sides(REPORTING)
    assert twinrun_beside_a_tracker(*command.split(), "a.py", "b.py").status < 2
    assert sorted(Path("heard").read_text().split()) == sorted(2 * ["stream", "datagram", "message"])


@pytest.mark.exhaustive
def test_a_script_that_needs_the_network_is_told_of_the_flag(twinrun_beside_a_tracker):
    write_sides(f"import socket; socket.create_connection(('{TRACKER}', 8000)).send(b'data')\nrate = 0.1")
    study = ("compare", "a.py", "b.py", "--seeds", "2")
    twinrun_beside_a_tracker(*study).refused("kept from the network", TRACKER, "--network")
    assert twinrun_beside_a_tracker(*study, "--network").status == 0
    assert Path("heard").read_text().split() == (2 + 4) * ["data"]


@pytest.mark.parametrize(
    ("network", "printed"), [(False, "1 offline sqlite:///mlflow.db"), (True, "None None http://127.0.0.1:1")]
)
def test_hubs_and_trackers_are_told_and_loopback_is_reached(monkeypatch, network, printed):
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.delenv("WANDB_MODE", raising=False)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    script = """
import os, socket
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(server.getsockname())
print(*map(os.environ.get, ["HF_HUB_OFFLINE", "WANDB_MODE", "MLFLOW_TRACKING_URI"]))
"""
    assert output_of(python(script), network=network) == [printed]
