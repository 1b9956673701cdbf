"""The manual's commands run, and print what it shows."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from conftest import ROOT, result_of

from benchmarks.plain_loop import plain_loop
from twinrun.diagnosis.findings import KINDS
from twinrun.settings import Settings

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
VARIES = re.compile(r"\d s\b|^[AB] +[\d,]+ +\d|as long|^folder|^Report|^\.\.\.$")  # times and dated folders


def words(text):
    return " ".join(text.split())


def run_console_blocks(cli, page):
    shutil.copytree(ROOT / "examples", "examples")
    blocks = "".join(re.findall(r"```console\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    sessions = re.findall(r"^\$ (.*)\n((?:[^$\n].*\n|\n)*)", blocks, re.MULTILINE)
    assert len(sessions) >= 3
    for command, shown in sessions:
        arguments = shlex.split(command.replace("python -m src.train", "twinrun train"))[1:]
        outcome = cli(*arguments)
        assert outcome.status == (arguments[0] in ("diff", "blame") and not shown.startswith("rounding")), outcome
        for line in shown.splitlines():
            # The last digits may differ on another CPU.
            pattern = re.sub(r"(\\\.\d\d)\d+", r"\1\\d*", re.escape(words(line)))
            assert VARIES.search(line.strip()) or re.search(pattern, words(outcome.out)), (line, outcome.out)


@pytest.mark.exhaustive
def test_the_readmes_commands(cli):
    run_console_blocks(cli, "README.md")


@pytest.mark.exhaustive
def test_the_posts_commands_and_their_runs_match_a_plain_loop_for_all_100_epochs(cli):
    run_console_blocks(cli, "docs/the-post.md")
    assert result_of("outputs/manual")["history"]["val/mse"] == plain_loop(loader=False, shuffle=False)[0]
    assert result_of("outputs/nested")["history"]["val/mse"] == plain_loop(passes=24)[0]


@pytest.mark.exhaustive
def test_the_python_examples():
    Path("examples").symlink_to(ROOT / "examples")
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)), names)
    assert (len(names["rents"]), names["diagnosis"].verdict) == (160, "different")
    assert "test/rmse" in names["trainer"].callback_metrics


@pytest.mark.exhaustive
def test_the_custom_model_and_experiment(cli, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path[:])
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL))
    Path("nets.py").write_text(blocks["python"])
    Path("configs/experiment").mkdir(parents=True)
    Path("configs/experiment/wide.yaml").write_text(blocks["yaml"])
    assert cli(*shlex.split(blocks["bash"])[1:], "trainer.max_epochs=2").status == 0
    assert (
        cli("train", "--config-dir", "configs", "experiment=wide", "trainer.max_epochs=2").out.count("completed") == 4
    )


def test_every_setting_and_cause_is_documented_and_links_lead_somewhere():
    manual = "".join(page.read_text() for page in PAGES)
    assert [key for key in Settings().flat() if key not in manual and not key.endswith((".name", "._target_"))] == []
    assert [kind for kind in KINDS if f"| `{kind}` |" not in (ROOT / "docs/causes.md").read_text()] == []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / (name or page.name)).read_text(), re.MULTILINE)
            assert anchor in ("", *(re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings)), page
