"""Turn Hydra's errors into messages that name the cause and the fix."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import yaml
from hydra import errors
from omegaconf.errors import OmegaConfBaseException

from twinrun.common import trees
from twinrun.errors import TwinrunError, suggest, suggest_key
from twinrun.training.config.app import CONF

GROUPS = ("data", "model", "optimizer", "scheduler", "callbacks", "logger", "trainer")


@contextmanager
def explained_errors(overrides: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except (errors.HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise TwinrunError(_explain(error, overrides)) from None


def _explain(error: Exception, overrides: Sequence[str]) -> str:
    text = str(error).strip() or str(error.__cause__)
    if isinstance(error, errors.OverrideParseException):
        return f"Cannot read {error.override!r}. Write KEY=VALUE, with lists as [a,b] and odd characters in quotes."
    if isinstance(error, yaml.YAMLError):
        return f"A config file is not valid YAML: {' '.join(text.split())}. Mend it there."
    if found := re.search(r"Could not override '([\w.]+)'\.\nTo append to your config", text):
        return _unknown_key(found[1], overrides)
    if found := re.search(r"Cannot find primary config '([^']+)'", text):
        return f"There is no config {found[1]}. Give the folder that holds {found[1]}.yaml with --config-dir."
    if isinstance(error, errors.MissingConfigException) and (found := re.search(r"find '([^']+)/([^'/]+)'", text)):
        group, name = found.groups()
        if group == "hydra/launcher" and re.match("joblib|submitit_", name):
            extra = "joblib" if "joblib" in name else "slurm"
            return f"The launcher {name} is not installed. In twinrun's folder, run: pip install '.[{extra}]'"
        return f"There is no {group}={name}. {suggest(name, error.options or [])}"
    if found := re.search(r"Ambiguous value for argument '(.+)'", text):
        return f"{found[1]} has several values. Give one, or write a list as [a,b]."
    said = " ".join(line.strip() for line in text.splitlines()[:2] if not line.startswith("    "))
    return f"{said.rstrip('.')}. Check these settings: {' '.join(overrides) or 'those of your config'}"


def _unknown_key(key: str, overrides: Sequence[str]) -> str:
    group, _, name = key.partition(".")
    owners = _owners()
    if f"{group}=custom" in overrides or (name.endswith("._target_") and key not in owners):
        return f"{key} is a new key. Add it with a plus: +{key}=..."
    if key in owners:
        return f"{key} belongs to {' or '.join(owners[key])}. Add that."
    if group == "trainer":
        from twinrun.training.trainer import TRAINER_ARGUMENTS

        if name in TRAINER_ARGUMENTS:
            return f"{key} is the Trainer's, but not in conf/trainer. Add it with a plus: +{key}=..."
    keys = [*owners, *GROUPS, "experiment", "launcher", "seed", "resume", "trust", "optimized_metric"]
    return f"There is no setting {key}. {suggest_key(key, keys)}"


def _owners() -> dict[str, list[str]]:
    """For each key of the config groups, the choices that bring it."""
    owners: dict[str, list[str]] = {}
    for file in (file for group in GROUPS for file in sorted((CONF / group).glob("*.yaml"))):
        text, group = file.read_text(encoding="utf-8"), file.parent.name
        tree = yaml.safe_load(text) or {}
        tree.pop("defaults", None)
        for key in trees.flatten(tree.get(group, {}) if "@package _global_" in text else tree, f"{group}."):
            owners.setdefault(key, []).append(f"{group}={file.stem}")
    return owners
