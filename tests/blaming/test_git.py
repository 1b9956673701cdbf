"""What differs between a revision and the working tree, by real git."""

import os
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from blaming.projects import commit, git, write

from twinrun import TwinrunError
from twinrun.checkout.git import parse_revisions
from twinrun.checkout.scratch import scratch_copy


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


def test_a_file_that_has_become_a_folder_is_laid_out():
    commit({"tool": "a file"})
    Path("tool").unlink()
    commit({"tool/m.py": ""})
    Path("out").mkdir()
    with scratch_copy([Path.cwd()], Path("out")) as scratch:
        scratch.reset(parse_revisions("HEAD~1")[0].differences.overlay)
        assert scratch.place(Path("tool").absolute()).read_text() == "a file"
