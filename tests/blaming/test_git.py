"""What differs between a revision and the working tree, by real git."""

import os
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from blaming.projects import commit, git, write
from isolation.runs import output_of

from twinrun import TwinrunError
from twinrun.checkout.changes import Changes
from twinrun.checkout.git import parse_revisions
from twinrun.checkout.variant import at_revisions
from twinrun.common.git import give_repository


@pytest.fixture(autouse=True)
def repository():
    git("init")
    commit({"train.py": "old\n"})


def differences(revision="HEAD"):
    overlay = parse_revisions(revision)[0].differences.overlay
    return {str(path.relative_to(Path.cwd())): content for path, content in overlay.items()}


@pytest.mark.parametrize("mark", ["--skip-worktree", "--assume-unchanged"])
def test_an_edit_that_git_is_told_to_overlook_is_a_change(mark):
    git("update-index", mark, "train.py")
    assert differences() == {}
    write({"train.py": "new\n"})
    assert differences() == {"train.py": b"old\n"}


def test_what_a_sparse_checkout_lacks_is_no_change():
    commit({"other/m.py": ""})
    git("sparse-checkout", "set", "nothing")
    assert (Path("other").exists(), differences()) == (False, {})


@pytest.mark.parametrize("command", ["blame", "diff", "compare"])
def test_a_damaged_index_is_trouble(cli, command):
    Path(".git/index").write_text("damaged")
    cli(command, "train.py", "--rev", "HEAD").refused("git diff-index", "index file")


@pytest.mark.parametrize("arguments", ["train.py --rev HEAD", "train.py train.py"])
def test_dubious_ownership_is_trouble(cli, monkeypatch, arguments):
    for name, value in {
        "TEST_ASSUME_DIFFERENT_OWNER": "1",
        "CONFIG_GLOBAL": os.devnull,
        "CONFIG_NOSYSTEM": "1",
    }.items():
        monkeypatch.setenv(f"GIT_{name}", value)
    cli("blame", *arguments.split()).refused("dubious ownership", "safe.directory")


def test_a_submodule_is_compared_or_is_trouble():
    git("init", "library")
    with chdir("library"):
        commit({"m.py": "old\n"})
    git("add", "library")
    commit({".gitmodules": '[submodule "library"]\npath = library\nurl = ./library\nignore = all\n'})
    assert differences() == {}
    assert differences("HEAD~1") == {".gitmodules": None, "library/m.py": None}
    write({"library/m.py": "new\n"})
    assert differences() == {"library/m.py": b"old\n"}
    shutil.rmtree("library")
    with pytest.raises(TwinrunError, match="git submodule update"):
        differences()


@pytest.mark.parametrize("sandbox", [True, False])
def test_a_run_finds_the_files_of_its_revision(sandbox):
    commit({"tool": "a file", "gone/old.txt": "old", "run.sh": "#!/bin/sh\ncat tool gone/*; echo; ls; echo $0"})
    git("rm", "-r", "tool", "gone")
    commit({"tool/m.py": "", "new/deep/m.py": "", "run.sh": "#!/bin/sh\necho new"})
    Path("run.sh").chmod(0o755)
    old, _ = at_revisions("./run.sh", "HEAD~1", None)
    *lines, itself = output_of(old.runnable, sandbox=sandbox)
    assert lines == [
        "a fileold",
        "gone",
        "run.sh",
        "tool",
        "train.py",
    ]
    assert (itself == str(Path("run.sh").absolute())) == sandbox


def test_a_shallow_blobless_sparse_clone():
    commit({"in/m.py": "old", "out/changed.py": "old", "out/removed.py": "old", "in/removed.py": "old"})
    git("rm", "out/removed.py", "in/removed.py")
    commit({"in/m.py": "new", "out/changed.py": "new", "out/added.py": "new"})
    git("config", "uploadpack.allowFilter", "true")
    git("clone", "--depth=2", "--filter=blob:none", "--sparse", Path.cwd().as_uri(), "clone")
    (copy := Path("copy").absolute()).mkdir()
    with chdir("clone"):
        git("sparse-checkout", "set", "in")
        assert differences("HEAD~1") == {"in/m.py": b"old", "in/removed.py": b"old"}
        give_repository(Path.cwd(), copy)
        assert git("-C", copy, "log", "--format=%H%D", "-1") == git("log", "--format=%H%D", "-1")


def test_line_ends_that_git_converts_are_no_change():
    git("config", "core.autocrlf", "input")
    commit({"t.py": "a = 1\r\nb = 2\r\nc = 3\r\n"})
    write({"t.py": "a = 1\r\nb = 5\r\nc = 3\r\n"})
    changes = Changes(*at_revisions("t.py", "HEAD", None))
    ((edit,),) = changes.all
    assert (edit.a, edit.b) == ("b = 2\r\n", "b = 5\r\n")
    Path("undo.patch").write_bytes(changes.patch({edit}).encode())
    git("apply", "undo.patch")
    assert git("diff", "HEAD") == ""
