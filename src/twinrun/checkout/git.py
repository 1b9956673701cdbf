"""Read a repository, through commands that write neither its index nor its refs."""

import os
import subprocess
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from twinrun.errors import TwinrunError, listing

# Files by their place in the checkout, each with other contents than it has there, or None for "no such file".
Overlay = dict[Path, bytes | None]
_LINK, _SUBMODULE = "120000", "160000"  # git's modes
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


def _run(folder: Path, *arguments: str | Path) -> subprocess.CompletedProcess[bytes]:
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
    if (done := _run(folder, *arguments)).returncode:
        raise _failure(folder, arguments[0], done.stderr)
    return done.stdout


def _text(folder: Path, *arguments: str | Path) -> str:
    return os.fsdecode(git(folder, *arguments)).rstrip("\n")


def _records(folder: Path, command: str, *arguments: str) -> list[str]:
    return os.fsdecode(git(folder, command, "-z", *arguments)).split("\0")[:-1]


def top_level(folder: Path) -> Path | None:
    """Return the top of the repository that a folder is in. None means that there is none, or no git."""
    if not repository_variables():
        return None
    done = _run(folder, "rev-parse", "--show-toplevel")
    if done.returncode and b"not a git repository (or any" not in done.stderr:
        raise _failure(folder, "rev-parse", done.stderr)
    return None if done.returncode else Path(os.fsdecode(done.stdout).rstrip("\n"))


def commit_named(repository: Path, name: str) -> str | None:
    done = _run(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    return None if done.returncode else done.stdout.decode().strip()


def tracked_files(folder: Path) -> set[Path]:
    """Return the files in the index of the repository around a folder, and in those of its submodules."""
    top = top_level(folder)
    return {top / name for name in _records(top, "ls-files", "--recurse-submodules")} if top else set()


def clone(repository: Path, copy: Path) -> None:
    """Give a copy of the files a repository of its own, as scripts ask git for the commit that they log."""
    if top_level(repository) == repository:
        no_pushing = f"--config=remote.origin.pushurl={os.devnull}"
        git(repository, "clone", "--quiet", "--shared", "--no-checkout", "--template=", no_pushing, repository, copy)
        if head := commit_named(repository, "HEAD"):
            git(copy, "reset", "--quiet", head)


def read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


@dataclass
class Differences:
    """How a revision differs from the working tree. Untracked files belong to every revision."""

    overlay: Overlay = field(default_factory=dict)
    links: list[Path] = field(default_factory=list)  # changed links, and files that are now behind one


@dataclass(frozen=True)
class Revision:
    repository: Path
    commit: str | None  # None: the working tree
    name: str

    @cached_property
    def differences(self) -> Differences:
        found = Differences()
        if self.commit:
            self._compare(self.repository, self.commit, found)
        return found

    def notes(self) -> list[str]:
        names = listing(str(path.relative_to(self.repository)) for path in self.differences.links)
        return [f"These links ran as in the working tree, not as at {self.name}: {names}."] if names else []

    def _compare(self, repository: Path, commit: str, found: Differences) -> None:
        entries = (record.split("\t", 1) for record in _records(repository, "ls-tree", "-r", commit))
        tree = {name: details.split() for details, name in entries}
        for name in sorted(_names_that_may_differ(repository, commit, set(tree))):
            path = repository / name
            mode, _, object_id = tree.get(name, ("", "", ""))
            if mode == _SUBMODULE or (not mode and (path / ".git").exists()):
                self._compare(path, self._submodule_commit(path, object_id), found)
            elif mode == _LINK or path.resolve() != path:
                target = _text(repository, "cat-file", "blob", object_id) if mode == _LINK else None
                if not path.is_symlink() or target != os.readlink(path):  # noqa: PTH115  (Path would tidy the text)
                    found.links.append(path)
            elif (then := git(repository, "cat-file", "--filters", f"{commit}:{name}") if mode else None) != read(path):
                found.overlay[path] = then

    def _submodule_commit(self, path: Path, commit: str) -> str:
        """A submodule that the revision lacks is compared with an empty one."""
        if (path / ".git").exists() and (not commit or commit_named(path, commit)):
            return commit or _text(path, "hash-object", "-t", "tree", os.devnull)
        raise TwinrunError(
            f"The submodule {os.path.relpath(path)} has changed since {self.name}, and its commit {commit[:7]} is not "
            "here to compare with. Check it out with `git submodule update --init`, and run `git fetch` in it."
        )


def _names_that_may_differ(repository: Path, commit: str, tree: set[str]) -> set[str]:
    names = set(_records(repository, "diff-index", "--name-only", "--ignore-submodules=untracked", commit, "--"))
    # git does not look at files that are marked skip-worktree or assume-unchanged. A sparse checkout lacks some.
    marked = (record[2:] for record in _records(repository, "ls-files", "-v") if record[0] != "H")
    # A package that has taken a module's place hides it, so it is a change even before it is added.
    packages = (f"{name[:-3]}/__init__.py" for name in tree if name.endswith(".py"))
    return names | {name for name in (*marked, *packages) if os.path.lexists(repository / name)}


def parse_revisions(text: str) -> tuple[Revision, Revision]:
    """Read OLD or OLD..NEW, in the repository of the working folder."""
    repository = top_level(Path.cwd())
    if repository is None:
        raise TwinrunError(f"--rev needs git, and a repository at {Path.cwd()}. Without them, give two scripts.")
    old, _, new = text.partition("..")
    if not old or new.startswith("."):
        raise TwinrunError(f"Cannot read --rev {text!r}. Write OLD, to compare with the working tree, or OLD..NEW.")

    def resolve(name: str) -> Revision:
        if commit := commit_named(repository, name):
            return Revision(repository, commit, name)
        raise TwinrunError(f"There is no revision {name}. `git log --oneline` lists them; a shallow clone has few.")

    return resolve(old), resolve(new) if new else Revision(repository, None, "the working tree")


def commit_that_wrote(new: Revision, file: Path, line: int) -> str | None:
    """Return None for a line that is not committed, or that is in a submodule."""
    return _short(new, _blame(new.repository, file, line, *filter(None, [new.commit])))


def commit_that_removed(old: Revision, new: Revision, file: Path, line: int) -> str | None:
    """`line` counts in the old file. git names the last commit that had it, so take the next to touch the file."""
    tip = new.commit or "HEAD"
    if not (last := _blame(new.repository, file, line, "--reverse", f"{old.commit}..{tip}")):
        return None
    later = _text(new.repository, "rev-list", "--reverse", "--ancestry-path", f"{last}..{tip}", "--", file)
    return _short(new, later.partition("\n")[0])


def _blame(repository: Path, file: Path, line: int, *span: str) -> str:
    """Return a commit, or "" if git knows of none. It fails for a file that has no history."""
    done = _run(repository, "blame", "-w", "--porcelain", f"-L{line},{line}", *span, "--", file)
    return done.stdout.partition(b" ")[0].decode()


def _short(revision: Revision, commit: str) -> str | None:
    return _text(revision.repository, "rev-parse", "--short", commit) if commit.strip("0") else None
