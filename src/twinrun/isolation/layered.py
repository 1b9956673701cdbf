"""A run in the user's own folders, whose writes the kernel turns into a layer of its own."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from twinrun.errors import listing
from twinrun.isolation.caches import is_library_bytecode, library_caches
from twinrun.isolation.enclosure import files_below, is_unchanged, move
from twinrun.isolation.scratch import memory_folder, unlock
from twinrun.recording.command import Command, Files
from twinrun.sandbox.policy import SHARED_MEMORY, Policy
from twinrun.sandbox.seccomp import call_numbers, compile_filter


class Layered:
    def __init__(
        self,
        command: Command,
        *,
        scratch: Path,
        trace: Path,
        own: Iterable[Path],
        unlisted: Iterable[Path],
        network: bool,
        journal: bool = False,
    ) -> None:
        """The run writes for real into `trace`. It reads `own` as they are, and no listing shows it `unlisted`."""
        memory = memory_folder(scratch)
        memory.mkdir(mode=0o700)
        self._caches = library_caches(os.environ | command.environment)
        self._policy = Policy(
            scratch=str(scratch),
            memory=str(memory),
            program=compile_filter(network).hex(),
            calls=call_numbers(),
            origins={},
            shared=[str(folder) for folder in (trace, *self._caches) if os.access(folder, os.W_OK)],
            own=[str(path) for path in (scratch, memory, trace, *own)],
            unlisted=[str(path) for path in (memory, *unlisted)],
            network=network,
            journal=journal,
        )
        self._policy.origins.update(_origins(command.files, Path(self._policy.given)))
        for top in (self._policy.top, self._policy.memory_top):
            Path(top).mkdir()
        self._policy.save()
        self.command = replace(command, sandbox=self._policy)

    def written(self) -> dict[Path, Path]:
        found: dict[Path, Path] = {}
        for top, place in ((self._policy.top, "/"), (self._policy.memory_top, SHARED_MEMORY)):
            unlock(Path(top))
            found |= {place / real.relative_to(top): real for real in files_below(Path(top))}
        return {path: real for path, real in found.items() if not is_unchanged(real, path)}

    def troubles(self, has_failed: bool) -> list[str]:
        refused = dict.fromkeys(
            f"was refused a write to {path}: {why}" for path, why in self._policy.reported("refused")
        )
        hosts = [host for (host,) in self._policy.reported("offline")]
        if hosts and has_failed:  # many a script only looks up its own name, and does without
            return [*refused, f"was kept from the network ({listing(hosts, 3)}), {_NETWORK_ADVICE}"]
        return [*refused]

    def failure(self) -> str | None:
        """Return why the sandbox could not run the command at all."""
        return next((reason for (reason,) in self._policy.reported("failed")), None)

    def share_caches(self) -> None:
        """Add to the libraries' caches what went to the layer, as their folders did not exist when the run began."""
        for path, real in self.written().items():
            is_new_cache = any(path.is_relative_to(cache) for cache in self._caches) and not os.path.lexists(path)
            if is_new_cache or is_library_bytecode(path):
                with suppress(OSError):  # as for a library that is installed read-only
                    move(real, path)

    def write_for_real(self) -> None:
        """Do what the run would have done by itself. Only what it removed by name is removed."""
        for function, *paths in self._policy.reported("changed"):
            with suppress(OSError):  # it may concern a file that only the layer had
                if len(paths) == 2:
                    Path(paths[1]).parent.mkdir(parents=True, exist_ok=True)
                getattr(os, function)(*paths)
        for folder, _, _ in os.walk(self._policy.top):
            Path("/", Path(folder).relative_to(self._policy.top)).mkdir(exist_ok=True)
        for path, real in self.written().items():
            move(real, path)


_NETWORK_ADVICE = (
    "which only each side's first run may reach. If it downloads its data, run it once yourself; else add --network"
)


def _origins(files: Files, given: Path) -> dict[str, str | None]:
    """Store the files that are given by their content, and return the real file for each path."""
    origins: dict[Path, Path | None] = {}
    for path, content in files.items():
        if isinstance(content, bytes):
            real = origins[path] = given / path.relative_to("/")
            real.parent.mkdir(parents=True, exist_ok=True)
            real.write_bytes(content)
            real.chmod(path.stat().st_mode if path.is_file() else 0o755)
        else:
            origins[path] = content
        if path.suffix == ".py":  # Python trusts its bytecode for any source of the same size and second
            origins[path.parent / "__pycache__"] = None
    return {str(path): str(real) if real else None for path, real in origins.items()}
