"""The manual's commands run, and print what it shows."""

import re
import shlex
from pathlib import Path

import pytest
from conftest import ROOT

from twinrun.diagnosis.findings import KINDS
from twinrun.settings import Settings

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
VARIES = re.compile(r"\d s\b|^[AB] +[\d,]+ +\d|as long|^folder|^Report|^\.\.\.$")  # times and dated folders


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("page", ["README.md", pytest.param("docs/the-post.md", marks=pytest.mark.exhaustive)])
def test_console_blocks(cli, page):
    Path("examples").symlink_to(ROOT / "examples")
    blocks = "".join(re.findall(r"```console\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    sessions = re.findall(r"^\$ (.*)\n((?:[^$\n].*\n|\n)*)", blocks, re.MULTILINE)
    assert len(sessions) >= 3
    for command, shown in sessions:
        arguments = shlex.split(command.replace("python -m src.train", "twinrun train"))[1:]
        outcome = cli(*arguments)
        assert outcome.status == (arguments[0] == "diff"), outcome
        for line in shown.splitlines():
            # The last digits may differ on another CPU.
            pattern = re.sub(r"(\\\.\d\d)\d+", r"\1\\d*", re.escape(words(line)))
            assert VARIES.search(line.strip()) or re.search(pattern, words(outcome.out)), (line, outcome.out)


@pytest.mark.exhaustive
def test_the_python_example():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    names = {}
    exec(code, names)
    assert names["diagnosis"].verdict == "different"


def test_every_setting_and_cause_is_documented_and_links_lead_somewhere():
    manual = "".join(page.read_text() for page in PAGES)
    assert [key for key in Settings().flat() if key not in manual and not key.endswith(".name")] == []
    assert [kind for kind in KINDS if f"| `{kind}` |" not in (ROOT / "docs/causes.md").read_text()] == []
    links = [page.parent / target for page in PAGES for target in re.findall(r"\]\(([^):#]+)\)", page.read_text())]
    assert [link for link in links if not link.exists()] == []
