"""Point a command at the scratch copy: its folder, its paths, and the user's editable packages."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

from twinrun.checkout.scratch import Scratch
from twinrun.recording.command import Command

# Run by the script's own Python. An editable install adds a folder to the path, or else a finder for its packages.
_WHERE_IMPORTS_COME_FROM = """
import importlib.metadata, importlib.util, json, sys
packages = {}
for distribution in importlib.metadata.distributions():
    if '"editable": true' in (distribution.read_text("direct_url.json") or ""):
        names = (distribution.read_text("top_level.txt") or distribution.name.replace("-", "_")).split()
        for spec in filter(None, map(importlib.util.find_spec, names)):
            packages[spec.name] = next(iter(spec.submodule_search_locations or [spec.origin]))
print(json.dumps([sys.path, packages]))
"""


def relocated(command: Command, scratch: Scratch) -> Command:
    def moved(text: str) -> str:
        """Move the absolute paths in an argument such as --out=/home/me/project/last.pt."""
        return re.sub(r"(?<![^=:,\s'\"])/[^=:,\s'\"]*", lambda path: _placed(path[0], scratch), text)

    def moved_word(word: str) -> str:
        prefix, equals, value = word.partition("=") if not word.startswith("/") else ("", "", word)
        whole = _placed(value, scratch) if value.startswith("/") else value  # a path may hold spaces
        return prefix + equals + whole if whole != value else moved(word)

    inherited = {name: value for name, value in os.environ.items() if name != "PATH" and moved_word(value) != value}
    environment = {name: moved_word(value) for name, value in (inherited | command.environment).items()}
    search_path = command.environment.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    own = _own_import_folders(command.python or sys.executable, search_path, scratch)
    if folders := [*filter(None, [environment.get("PYTHONPATH", search_path)]), *own]:
        environment["PYTHONPATH"] = os.pathsep.join(folders)
    arguments = list(map(moved_word, command.arguments))
    return replace(command, arguments=arguments, environment=environment, folder=scratch.place(Path.cwd()))


def _placed(path: str, scratch: Scratch) -> str:
    real = Path(path).resolve() if len(path) < 4096 else Path(path)
    return path if (place := scratch.place(real)) == real or scratch.is_shared(Path(path)) else str(place)


def _own_import_folders(python: str, search_path: str, scratch: Scratch) -> list[str]:
    """Return the copy's folders that must come before site-packages, which leads to the checkout."""
    entries, packages = _imports_of(python, search_path)
    folders = [_placed(entry, scratch) for entry in entries if entry and _placed(entry, scratch) != entry]
    for name, location in packages.items():
        if (place := Path(_placed(location, scratch))) == Path(location):
            continue
        if place.stem != name:  # the package has another name than its folder
            (link := scratch.folder / "twinrun-packages" / f"{name}{place.suffix}").parent.mkdir(exist_ok=True)
            if not link.is_symlink():
                link.symlink_to(place)
            place = link
        folders.append(str(place.parent))
    return list(dict.fromkeys(folders))


@cache
def _imports_of(python: str, search_path: str) -> tuple[list[str], dict[str, str]]:
    line, environment = [python, "-P", "-B", "-c", _WHERE_IMPORTS_COME_FROM], os.environ | {"PYTHONPATH": search_path}
    done = subprocess.run(line, env=environment, capture_output=True, text=True, check=False)
    entries, packages = json.loads(done.stdout.splitlines()[-1]) if done.returncode == 0 else ([], {})
    return entries, packages
