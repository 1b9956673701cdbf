"""No change is cleared unless each side ran its own code, or the answer says what never ran."""

import json
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from blaming.projects import commit, edited, git, shared_server, write

from twinrun.checkout.statements import statement_lines

IMPORTING = edited({"rate = 0.1": "from recipe import rate"})
CACHING = edited(
    {
        "rate = 0.1": """from prepare import scale
if not os.path.exists("cache.txt"):
    open("cache.txt", "w").write(str(scale()))
rate = 0.1 * float(open("cache.txt").read())
open("last.txt", "w").write("the run's own"), open("last.txt").read()"""
    }
)
# What `pip install -e` leaves: a folder on the search path, or a finder that knows the package's place.
EDITABLE = {
    "path": "sys.path.append(os.path.join(*{parts}))",
    "finder": """import importlib.util
class Finder:
    def find_spec(name, path, target):
        file = os.path.join(*{parts}, "recipe/__init__.py")
        return importlib.util.spec_from_file_location(name, file) if name == "recipe" else None
sys.meta_path.append(Finder)""",
}


@pytest.fixture(autouse=True)
def repository(monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    git("init")
    commit({".gitignore": "outputs\n*.txt\n"})
    with shared_server():
        yield


def blame(cli, command="train.py"):
    return cli("blame", command, "--rev", "HEAD", "--json")


def test_a_change_behind_a_cache_is_said_to_be_untested(cli):
    commit({"train.py": CACHING, "prepare.py": "def scale():\n    return 1\n\n\nunit = 'm'\n", "a.yaml": "a: 1\n"})
    write({"prepare.py": "def scale(by=2):\n    return by\n\n\nunit = 'km'\n", "a.yaml": "a: 2\n"})
    write({"train.py": "# a comment\n" + CACHING, "cache.txt": "2", "last.txt": "an earlier run's"})
    outcome = cli("blame", "train.py", "--rev", "HEAD", "--out", "outputs/blame")
    first = " ".join(outcome.out.split("\n\n")[0].split())
    assert outcome.status == 0
    assert "never ran on either side, and so went untested: prepare.py:1. Both sides read cache.txt, which" in first
    found = json.loads(Path("outputs/blame/blame.json").read_text())
    assert (found["not_run"], found["untracked_reads"]) == (["prepare.py:1"], ["cache.txt"])

    diagnosis = cli("diff", "train.py", "--rev", "HEAD", "--json").json
    assert {hunk["where"]: hunk["ran"] for hunk in diagnosis["changes"]} == {
        **{"a.yaml:1": None, "prepare.py:1": False, "prepare.py:5": True, "train.py:1": None}
    }
    assert "cache.txt" in diagnosis["notes"][-1]


@pytest.mark.exhaustive
def test_lines_count_that_run_in_a_thread_or_in_another_process(cli):
    calls = """import helpers, multiprocessing, subprocess, threading
for worker in (threading.Thread(target=helpers.threaded), multiprocessing.Process(target=helpers.forked)):
    worker.start(), worker.join()
subprocess.run([sys.executable, "-c", "import helpers; helpers.started()"], check=True)
rate = 0.1"""
    helpers = "".join(f"def {name}():\n    return 1\n" for name in ("threaded", "forked", "started", "unused"))
    commit({"train.py": edited({"rate = 0.1": calls}), "helpers.py": helpers})
    write({"helpers.py": helpers.replace("1", "2")})
    assert blame(cli).json["not_run"] == ["helpers.py:8"]


@pytest.mark.exhaustive
def test_lines_count_that_run_compiled(cli):
    model = """def inner(x):
    return x * 1
@torch.compile(backend="eager", fullgraph=True)
def outer(x):
    return inner(x)
rate = 0.1"""
    commit({"train.py": (script := edited({"rate = 0.1": model, "model(inputs)": "outer(model(inputs))"}))})
    write({"train.py": script.replace("x * 1", "1 * x")})
    found = blame(cli).json
    assert (found["verdict"], found["not_run"]) == ("harmless", [])


@pytest.mark.parametrize("kind", ["finder", pytest.param("path", marks=pytest.mark.exhaustive)])
def test_an_editable_install_gives_each_side_its_own_code(cli, kind):
    install = EDITABLE[kind].format(parts=Path("src").absolute().parts)
    commit(
        {"train.py": f"import os, sys\n{install}\n{IMPORTING}", "src/recipe/__init__.py": "from .rates import rate\n"}
    )
    commit({"src/recipe/rates.py": "rate = 0.1\n"})
    write({"src/recipe/rates.py": "rate = 0.2\n"})
    assert [culprit["where"] for culprit in blame(cli).json["culprits"]] == ["src/recipe/rates.py:1"]


@pytest.mark.exhaustive
def test_also_behind_a_shell_script(cli):
    write({"../site/recipe.pth": str(Path("src").absolute())})
    script = f"import site; site.addsitedir({str(Path('../site').resolve())!r})\n{IMPORTING}"
    commit({"train.py": script, "run.sh": f"{sys.executable} train.py\n", "src/recipe.py": "rate = 0.1\n"})
    write({"src/recipe.py": "rate = 0.2\n"})
    assert [culprit["where"] for culprit in blame(cli, "bash run.sh").json["culprits"]] == ["src/recipe.py:1"]


def test_an_installed_copy_of_the_project_is_trouble_but_a_namesake_is_not(cli, monkeypatch):
    commit({"train.py": IMPORTING, "src/recipe/__init__.py": "rate = 0.1\n"})
    shutil.copytree("src", "../site-packages")
    monkeypatch.setenv("PYTHONPATH", str(Path("../site-packages").resolve()))
    write({"src/recipe/__init__.py": "rate = 0.2\n"})
    blame(cli).refused("imported recipe from", "src/recipe/__init__.py", "pip install -e")
    write({"../site-packages/recipe/__init__.py": "import math\nrate = math.sqrt(1 / 100)  # by someone else\n"})
    assert blame(cli).json["not_run"] == ["src/recipe/__init__.py:1"]


@pytest.mark.exhaustive
def test_an_untracked_package_in_a_modules_place_is_a_change(cli):
    commit({"train.py": IMPORTING, "recipe.py": "rate = 0.1\n"})
    write({"recipe/__init__.py": "rate = 0.2\n"})
    assert [culprit["where"] for culprit in blame(cli).json["culprits"]] == ["recipe/__init__.py:1"]


def test_an_untracked_module_that_hides_a_changed_one_is_trouble(cli):
    commit({"train.py": f"import sys; sys.path.append('src')\n{IMPORTING}", "src/recipe.py": "rate = 0.1\n"})
    Path("src/recipe.py").unlink()
    write({"recipe.py": "rate = 2 / 10\n"})
    blame(cli).refused("imported recipe from", "src/recipe.py", "git add -Nf recipe.py")


def test_two_folders_that_import_one_package_are_trouble(cli):
    for side, rate in (("old", 0.1), ("new", 0.2)):
        write({f"{side}/train.py": IMPORTING, f"{side}/src/recipe.py": f"rate = {rate}\n"})
    outcome = cli("blame", "PYTHONPATH=new/src old/train.py", "PYTHONPATH=new/src new/train.py")
    outcome.refused("imported recipe from", "old/src/recipe.py", "PYTHONPATH")


def test_source_behind_a_changed_link_is_trouble(cli):
    Path("recipe.py").symlink_to("slow.py")
    git("add", "recipe.py")
    commit({"train.py": IMPORTING, "slow.py": "rate = 0.1\n", "fast.py": "rate = 0.2\n"})
    Path("recipe.py").unlink()
    Path("recipe.py").symlink_to("fast.py")
    blame(cli).refused("fast.py", "changed link recipe.py")


@pytest.mark.exhaustive
def test_a_culprit_in_a_submodule_is_found_and_undone(cli):
    git("init", "recipe")
    with chdir("recipe"):
        commit({"__init__.py": "rate = 0.1\n"})
    git("add", "recipe")
    commit({"train.py": IMPORTING})
    with chdir("recipe"):
        commit({"__init__.py": "rate = 0.2\n"})
    found = blame(cli).json
    assert [culprit["where"] for culprit in found["culprits"]] == ["recipe/__init__.py:1"]
    git("apply", found["patch"])
    assert Path("recipe/__init__.py").read_text() == "rate = 0.1\n"


SOURCE = b"""@decorated
def f(x,
      y=1):
    "The docstring."
    if (x and
            y):
        return 1
    else:
        global z
    try: pass
    except OSError:
        raise
"""


def test_a_line_goes_by_its_statement_and_a_definition_by_its_body():
    body = {5, 6, 7, 10, 11, 12}
    assert statement_lines(SOURCE) == {
        1: body,
        2: body,
        3: body,
        5: {5, 6},
        6: {5, 6},
        **{n: {n} for n in (7, 10, 11, 12)},
    }
