"""The HTML reports, as a real browser sees them."""

import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest

import twinrun

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium on PATH")
HOSTILE = "<img src=x onerror=alert(1)><script>document.write(2)<script>"


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        alone = Path(shutil.copy(report, "moved.html")).absolute()
        quiet = ("--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-component-update")
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        command = [BROWSER, "--headless", *quiet, *as_root, f"--user-data-dir={alone.parent}/profile", "--dump-dom"]
        self.feed(
            subprocess.run([*command, alone.as_uri()], capture_output=True, text=True, check=True, timeout=120).stdout
        )

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data if "body" in self.tags else ""

    def is_self_contained(self):
        return "script" not in self.tags and [link[:22] for link in self.links] == ["data:image/png;base64,"]


def test_a_diff_report_leads_with_the_verdict_and_keeps_source_as_text(warm):
    for name, rate in (("a.py", 0.1), ("b.py", 0.2)):
        Path(name).write_text(
            "import torch\nw = torch.ones(2, requires_grad=True)\nfor _ in range(4):\n"
            f"    ((torch.eye(2) @ w) ** 2).sum().backward()\n"
            f"    w.data -= {rate} * w.grad  # {HOSTILE}\n    w.grad = None\n"
        )
    page = Page(Path(twinrun.diff("a.py", "b.py").folder, "report.html"))
    assert page.text.split()[0] == "Different"
    assert (
        page.text.index("learning rate")
        < page.text.index(HOSTILE)
        < page.text.index("Curves")
        < page.text.index("Time")
    )
    assert "twinrun compare a.py b.py --seeds 20" in page.text
    assert page.is_self_contained()


def test_a_study_report_keeps_column_names_as_text():
    Path("t.csv").write_text(f"x,{HOSTILE} $_^$,y\n" + "".join(f"{n % 7}.5,{n % 5}.5,{n % 9}.25\n" for n in range(40)))
    table = ("data=table", "data.path=t.csv", "data.target=y", "trainer.max_epochs=3")
    study = twinrun.compare(f"data.ignore=[],[{HOSTILE} $_^$]", *table, seeds=16)
    page = Page(Path(study.folder, "report.html"))
    assert page.text.split()[0].lower() == study.comparisons[0].verdict
    assert HOSTILE in page.text
    assert page.is_self_contained()
