"""Run git, through commands that write neither the index nor the refs of the user's repository."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from twinrun.errors import TwinrunError

_CONFIGURATION_VARIABLES = ("GIT_CONFIG_PARAMETERS", "GIT_CONFIG_COUNT")  # they may hold safe.directory


@cache
def repository_variables() -> tuple[str, ...]:
    """Return the variables that tie git to one repository or index, wherever it runs. A hook inherits several."""
    try:
        names = subprocess.run(["git", "rev-parse", "--local-env-vars"], capture_output=True, check=True).stdout
    except FileNotFoundError:
        return ()
    except subprocess.CalledProcessError as error:
        raise _failure(Path.cwd(), "rev-parse", error.stderr) from None
    return tuple(names.decode().split())


def run_git(folder: Path, *arguments: str | Path) -> subprocess.CompletedProcess[bytes]:
    dropped = set(repository_variables()).difference(_CONFIGURATION_VARIABLES)
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    environment |= {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}  # the first keeps it from refreshing an index
    line = ["git", "-C", folder, *arguments]
    return subprocess.run(line, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False)


def _failure(folder: Path, command: object, printed: bytes) -> TwinrunError:
    reason = " ".join(printed.decode(errors="replace").split()) or "it gave no reason"
    return TwinrunError(f"`git {command}` failed in {folder}. Mend that, and try again. It said: {reason}")


def git(folder: Path, *arguments: str | Path) -> bytes:
    """Return what git prints. A failure is an error, and never an empty answer."""
    if (done := run_git(folder, *arguments)).returncode:
        raise _failure(folder, arguments[0], done.stderr)
    return done.stdout


def git_text(folder: Path, *arguments: str | Path) -> str:
    return os.fsdecode(git(folder, *arguments)).rstrip("\n")


def git_records(folder: Path, command: str, *arguments: str) -> list[str]:
    return os.fsdecode(git(folder, command, "-z", *arguments)).split("\0")[:-1]


def top_level(folder: Path) -> Path | None:
    """Return the top of the repository that a folder is in. None means that there is none, or no git."""
    if not repository_variables():
        return None
    done = run_git(folder, "rev-parse", "--show-toplevel")
    if done.returncode and b"not a git repository (or any" not in done.stderr:
        raise _failure(folder, "rev-parse", done.stderr)
    return None if done.returncode else Path(os.fsdecode(done.stdout).rstrip("\n"))


def commit_named(repository: Path, name: str) -> str | None:
    done = run_git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    return None if done.returncode else done.stdout.decode().strip()


def give_repository(original: Path, copy: Path) -> None:
    """Give a copy of the files a repository of its own, as scripts ask git for the commit that they log.

    It borrows the original's objects. `git clone` would want them all, which a shallow or partial clone lacks.
    """
    if top_level(original) != original:
        return
    git(copy, "init", "--quiet", "--template=")
    if not (head := commit_named(original, "HEAD")):
        return
    source = original / git_text(original, "rev-parse", "--git-common-dir")
    (copy / ".git/objects/info/alternates").write_bytes(bytes(source / "objects"))
    if (source / "shallow").exists():
        shutil.copy(source / "shallow", copy / ".git")
    (copy / ".git/packed-refs").write_bytes(git(original, "for-each-ref", "--format=%(objectname) %(refname)"))
    branch = git_text(original, "rev-parse", "--symbolic-full-name", "HEAD")
    (copy / ".git/HEAD").write_text(f"{head}\n" if branch == "HEAD" else f"ref: {branch}\n")
    git(copy, "read-tree", head)
