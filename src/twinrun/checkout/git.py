"""How a git revision differs from the working tree, and which commit wrote a line."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from twinrun.common.git import commit_named, git, git_records, git_text, run_git, top_level
from twinrun.errors import TwinrunError, listing

# Files by their place in the checkout, each with other contents than it has there, or None for "no such file".
Overlay = dict[Path, bytes | None]
_LINK, _SUBMODULE = "120000", "160000"  # git's modes


def tracked_files(folder: Path) -> set[Path]:
    """Return the files in the index of the repository around a folder, and in those of its submodules."""
    top = top_level(folder)
    return {top / name for name in git_records(top, "ls-files", "--recurse-submodules")} if top else set()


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
        entries = (record.split("\t", 1) for record in git_records(repository, "ls-tree", "-r", commit))
        tree = {name: details.split() for details, name in entries}
        for name in sorted(_names_that_may_differ(repository, commit, set(tree))):
            path = repository / name
            mode, _, object_id = tree.get(name, ("", "", ""))
            if mode == _SUBMODULE or (not mode and (path / ".git").exists()):
                self._compare(path, self._submodule_commit(path, object_id), found)
            elif mode == _LINK or path.resolve() != path:
                target = git_text(repository, "cat-file", "blob", object_id) if mode == _LINK else None
                if not path.is_symlink() or target != os.readlink(path):  # noqa: PTH115  (Path would tidy the text)
                    found.links.append(path)
            elif (then := _checked_out(repository, commit, name) if mode else None) != read(path):
                found.overlay[path] = then

    def _submodule_commit(self, path: Path, commit: str) -> str:
        """A submodule that the revision lacks is compared with an empty one."""
        if (path / ".git").exists() and (not commit or commit_named(path, commit)):
            return commit or git_text(path, "hash-object", "-t", "tree", os.devnull)
        raise TwinrunError(
            f"The submodule {os.path.relpath(path)} has changed since {self.name}, and its commit {commit[:7]} is not "
            "here to compare with. Check it out with `git submodule update --init`, and run `git fetch` in it."
        )


def _checked_out(repository: Path, commit: str, name: str) -> bytes:
    """Return a file of a commit as it would lie in this working tree."""
    content = git(repository, "cat-file", "--filters", f"{commit}:{name}")
    now = read(repository / name) or b""
    if b"\r\n" in content or not 0 < now.count(b"\r\n") == now.count(b"\n"):
        return content
    # With autocrlf=input, git drops the carriage returns as it stores a file, and never puts them back.
    is_converted = git(repository, "hash-object", "--", name) != git(
        repository, "hash-object", "--no-filters", "--", name
    )
    return content.replace(b"\n", b"\r\n") if is_converted else content


def _names_that_may_differ(repository: Path, commit: str, tree: set[str]) -> set[str]:
    names = set(git_records(repository, "diff-index", "--name-only", "--ignore-submodules=untracked", commit, "--"))
    # git does not look at files that are marked skip-worktree or assume-unchanged.
    marks = {record[2:]: record[0] for record in git_records(repository, "ls-files", "-v") if record[0] != "H"}
    # A package that has taken a module's place hides it, so it is a change even before it is added.
    packages = (f"{name[:-3]}/__init__.py" for name in tree if name.endswith(".py"))
    present = {name for name in (*names, *marks, *packages) if os.path.lexists(repository / name)}
    # What a sparse checkout leaves out would be absent at the other revision too.
    cone = _sparse_cone(repository)
    return present | {name for name in names if marks.get(name, "").upper() != "S" and _is_in_cone(name, cone)}


def _sparse_cone(repository: Path) -> list[PurePosixPath] | None:
    """Return the folders of a sparse checkout, or None if it is not of that sort."""
    for setting in ("core.sparseCheckout", "core.sparseCheckoutCone"):
        if run_git(repository, "config", "--bool", setting).stdout.strip() != b"true":
            return None
    folders = git_text(repository, "-c", "core.quotePath=false", "sparse-checkout", "list")
    return [PurePosixPath(folder) for folder in folders.splitlines()]


def _is_in_cone(name: str, cone: list[PurePosixPath] | None) -> bool:
    """A cone holds all below its folders, and the files that lie directly in the folders above them."""
    folder = PurePosixPath(name).parent
    if cone is None or not folder.parts:
        return True
    return any(folder.is_relative_to(own) or own.is_relative_to(folder) for own in cone)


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
    later = git_text(new.repository, "rev-list", "--reverse", "--ancestry-path", f"{last}..{tip}", "--", file)
    return _short(new, later.partition("\n")[0])


def _blame(repository: Path, file: Path, line: int, *span: str) -> str:
    """Return a commit, or "" if git knows of none. It fails for a file that has no history."""
    done = run_git(repository, "blame", "-w", "--porcelain", f"-L{line},{line}", *span, "--", file)
    return done.stdout.partition(b" ")[0].decode()


def _short(revision: Revision, commit: str) -> str | None:
    return git_text(revision.repository, "rev-parse", "--short", commit) if commit.strip("0") else None
