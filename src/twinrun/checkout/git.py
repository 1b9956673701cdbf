"""Read a repository, through commands that write neither its index nor its refs."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from twinrun.errors import TwinrunError, listing

# Files by their place in the checkout, each with other contents than it has there, or None for "no such file".
Overlay = dict[Path, bytes | None]
_PLAIN_OR_ABSENT = ("100644", "100755", "000000")  # git's modes, as against links and submodules


def git(folder: Path, *arguments: str | Path) -> bytes | None:
    """Return what git prints, or None if it fails."""
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, check=False)
    except FileNotFoundError:
        return None
    return None if done.returncode else done.stdout


def ask(folder: Path, *arguments: str | Path) -> str:
    return (git(folder, *arguments) or b"").decode(errors="surrogateescape").rstrip("\n")


def top_level(folder: Path) -> Path | None:
    top = ask(folder, "rev-parse", "--show-toplevel")
    return Path(top) if top else None


@dataclass(frozen=True)
class Revision:
    repository: Path
    commit: str | None  # None: the working tree
    name: str

    def overlay(self) -> Overlay:
        """Return the tracked files that differ from the working tree's. Untracked files belong to every revision."""
        overlay: Overlay = {}
        for name, mode, _ in self._differences():
            path = self.repository / name
            if mode in _PLAIN_OR_ABSENT and not path.is_dir() and not self._is_linked(name):
                then = git(self.repository, "cat-file", "--filters", f"{self.commit}:{name}")
                if then is None and mode != "000000":
                    raise TwinrunError(f"git cannot give {name} at {self.name}. Fetch that revision's files first.")
                if then != read(path):
                    overlay[path] = then
        return overlay

    def notes(self) -> list[str]:
        names = listing(
            name for name, *modes in self._differences() if self._is_linked(name) or {*modes} - {*_PLAIN_OR_ABSENT}
        )
        return [f"These links and submodules ran as in the working tree, not as at {self.name}: {names}."] * bool(names)

    def _is_linked(self, name: str) -> bool:
        """Whether a file is now a link, or lies behind one."""
        return (self.repository / name).resolve() != self.repository / name

    def _differences(self) -> list[tuple[str, str, str]]:
        """Return each file's name, its mode in the revision, and its mode now."""
        fields = ask(self.repository, "diff-index", "-z", self.commit, "--").split("\0") if self.commit else []
        records = zip(fields[::2], fields[1::2], strict=False)
        return [(name, status[1:7], status[8:14]) for status, name in records]


def read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def parse_revisions(text: str) -> tuple[Revision, Revision]:
    """Read OLD or OLD..NEW, in the repository of the working folder."""
    repository = top_level(Path.cwd())
    if repository is None:
        raise TwinrunError(f"--rev needs git, and a repository at {Path.cwd()}. Without them, give two scripts.")
    old, _, new = text.partition("..")
    if not old or new.startswith("."):
        raise TwinrunError(f"Cannot read --rev {text!r}. Write OLD, to compare with the working tree, or OLD..NEW.")

    def resolve(name: str) -> Revision:
        if commit := ask(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"):
            return Revision(repository, commit, name)
        raise TwinrunError(f"There is no revision {name}. `git log --oneline` lists them; a shallow clone has few.")

    return resolve(old), resolve(new) if new else Revision(repository, None, "the working tree")


def commit_that_wrote(new: Revision, file: Path, line: int) -> str | None:
    """Return None for a line that is not committed."""
    found = ask(
        new.repository, "blame", "-w", "--porcelain", f"-L{line},{line}", *filter(None, [new.commit]), "--", file
    )
    return _short(new, found[:40])


def commit_that_removed(old: Revision, new: Revision, file: Path, line: int) -> str | None:
    """`line` counts in the old file. git names the last commit that had it, so take the next to touch the file."""
    tip = new.commit or "HEAD"
    last = ask(
        new.repository,
        "blame",
        "-w",
        "--porcelain",
        "--reverse",
        f"{old.commit}..{tip}",
        f"-L{line},{line}",
        "--",
        file,
    )
    later = ask(new.repository, "rev-list", "--reverse", "--ancestry-path", f"{last[:40]}..{tip}", "--", file)
    return _short(new, later[:40]) if last else None


def _short(revision: Revision, commit: str) -> str | None:
    return ask(revision.repository, "rev-parse", "--short", commit) if commit.strip("0") else None
