"""Evidence that each side ran its own code: the changed lines that ran, the modules imported and the files read.

Two runs that agree prove nothing about a change that neither of them saw.
"""

import json
import os
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path
from typing import NamedTuple

from twinrun.checkout.changes import Changes
from twinrun.checkout.edits import Change, changes_in
from twinrun.checkout.git import read, tracked_files
from twinrun.checkout.source import is_source
from twinrun.checkout.statements import statement_lines
from twinrun.checkout.variant import VariantSource
from twinrun.errors import TwinrunError, listing
from twinrun.isolation.runs import Isolation
from twinrun.recording.command import Watched
from twinrun.recording.launch import Starter, cold_start

_MOST_READS = 20
_ALIKE = 0.5  # the share of words that an installed module has in common with a file, if it is a version of that file


class Import(NamedTuple):
    module: str
    file: str  # the user's path, also if the run had a copy of it
    is_runs_version: bool  # false if a run in a plain copy reached past it
    search_path: list[str]


@dataclass
class Usage:
    """What the processes of one run have logged."""

    lines: set[tuple[Path, int]] = field(default_factory=set)
    imports: list[Import] = field(default_factory=list)  # of the modules that are named like a changed file
    reads: dict[Path, None] = field(default_factory=dict)  # in the order of reading

    def load(self, log: Path) -> None:
        for kind, *entry in map(json.loads, log.read_text().split("\n")[:-1]):
            if kind == "line":
                self.lines.add((Path(entry[0]), entry[1]))
            elif kind == "module":
                self.imports.append(Import(*entry))
            else:
                self.reads[Path(entry[0])] = None


class Evidence:
    """It gives A and B as sides of a diff, and learns from the first run of each.

    That run raises TwinrunError if it took a changed module from another file than its own.
    """

    def __init__(self, changes: Changes, isolation: Isolation, starter: Starter = cold_start) -> None:
        self.changes, self._usages = changes, (Usage(), Usage())
        self._tracked = {file for root in {Path.cwd(), changes.tree} for file in tracked_files(root)}
        self._tracked |= changes.a.overlay.keys() | changes.b.overlay.keys()
        self._python = [file for file in changes.files.values() if file.paths[1].suffix == ".py"]
        # For each hunk and side, the lines of which one must run for the hunk to have run.
        self._signs: dict[Change, list[set[tuple[Path, int]]]] = {}
        for file in self._python:
            statements = [statement_lines(own.read(path)) for own, path in zip(changes.sides, file.paths, strict=True)]
            for hunk in changes_in(file.parts):
                self._signs[hunk] = [
                    {(file.paths[side], sign) for n in _lines_of(hunk, side) for sign in statements[side].get(n, ())}
                    for side in (0, 1)
                ]
        self.sides = [
            VariantSource(variant, isolation, starter, self._watched(side), partial(self._learn, side))
            for side, variant in enumerate(changes.sides)
        ]

    def ran(self, hunk: Change) -> bool | None:
        """None if there is no telling, as the hunk is no Python, or holds only comments."""
        signs = self._signs.get(hunk, [set(), set()])
        return any(own & usage.lines for own, usage in zip(signs, self._usages, strict=True)) if any(signs) else None

    def untracked_reads(self) -> list[str]:
        """Return the files that both sides read and git does not track. Without revisions, code is not among them."""
        a, b = self._usages
        files = [file for file in a.reads if file in b.reads and file not in self._tracked and ".git" not in file.parts]
        files = [file for file in files if self.changes.a.revision or file.suffix not in (".py", ".ipynb")]
        # A data set has many files in a folder, and must not crowd out a cache that has one.
        crowd = Counter(file.parent for file in files)
        return [self.changes.name(file) for file in sorted(files, key=lambda file: crowd[file.parent])[:_MOST_READS]]

    def _watched(self, side: int) -> Watched:
        watched: Watched = {str(file.paths[side]): [] for file in self._python}
        for file, line in set().union(*(signs[side] for signs in self._signs.values())):
            watched[str(file)].append(line)
        return watched

    def _learn(self, side: int, log: Path) -> None:
        (usage := self._usages[side]).load(log)
        variant = self.changes.sides[side]
        for file in self._python:
            own, other = file.paths[side], file.paths[1 - side]
            namesakes = [found for found in usage.imports if _import_folder(own, found.module)]
            if not any(found.is_runs_version and Path(found.file) == own for found in namesakes):
                for found in namesakes:
                    if fix := self._fix_for(found, own, other):
                        raise TwinrunError(
                            f"{variant.command.text} imported {found.module} from {found.file}, and not its own "
                            f"version of {self.changes.name(own)}. So the changes there cannot be judged. {fix}"
                        )
        for link in variant.revision.differences.links if variant.revision else ():
            behind = [path for path in usage.reads if path.is_relative_to(os.path.realpath(link))]
            if source := next((path for path in behind if is_source(path, path.stat().st_size)), None):
                raise TwinrunError(
                    f"{variant.command.text} read {source}, to which the changed link {self.changes.name(link)} "
                    "leads, and links are the working tree's at every revision. Check out both revisions in folders "
                    "of their own, and give the two scripts."
                )

    def _fix_for(self, found: Import, own: Path, other: Path) -> str | None:
        """Say what to do if a module was imported in place of a changed file. None if it just has the same name."""
        file = Path(found.file)
        if file == other != own:
            return "Both sides import one folder. Uninstall the package, or give each command its own PYTHONPATH."
        if file == own:
            return "It was loaded from the checkout. Refer to it by a relative path, or by `import`."
        if file.is_relative_to(self.changes.tree) and "site-packages" not in file.parts:
            folders = [*map(Path, found.search_path), _import_folder(file, found.module)]
            if self.changes.a.revision and file not in self._tracked and _import_folder(own, found.module) in folders:
                return f"That untracked file hides it. Run: {shlex.join(['git', 'add', '-Nf', os.path.relpath(file)])}"
        if file not in self._tracked and any(_are_alike(read(file), side.read(own)) for side in self.changes.sides):
            return "That is a copy of the project's code. Install the project as editable, with `pip install -e .`."
        return None


def caveats(not_run: list[str], untracked_reads: list[str]) -> list[str]:
    """Return the sentences that say what two runs that agree do not prove."""
    sentences = []
    if not_run:
        count = "One change" if len(not_run) == 1 else f"{len(not_run):,} changes"
        sentences.append(f"{count} never ran on either side, and so went untested: {listing(not_run)}.")
    if untracked_reads:
        sentences.append(
            f"Both sides read {listing(untracked_reads)}, which git does not track. If the changed code makes such a "
            "file, as with a cache, move the file away and try again."
        )
    return sentences


def _lines_of(hunk: Change, side: int) -> Iterator[int]:
    """Yield the numbers of a hunk's lines on one side, but not those of blank lines and comments."""
    for edit in hunk:
        for offset, text in enumerate(((edit.a, edit.b)[side] or "").split("\n")):
            if text.strip() and not text.lstrip().startswith("#"):
                yield edit.lines[side] + offset


def _import_folder(file: Path, module: str) -> Path | None:
    """Return the folder that must be on the search path for a file to be this module, if there is one."""
    path, names = file.parent if file.stem == "__init__" else file.with_suffix(""), tuple(module.split("."))
    return path.parents[len(names) - 1] if path.parts[-len(names) :] == names else None


def _are_alike(a: bytes | None, b: bytes | None) -> bool:
    return a is not None and b is not None and SequenceMatcher(None, a.split(), b.split()).ratio() >= _ALIKE
