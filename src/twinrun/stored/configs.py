"""The hyperparameters, configs and other plain values that lie beside tensors and logs."""

import json
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from twinrun.common.redaction import shown
from twinrun.errors import TwinrunError
from twinrun.stored.pickles import leaves
from twinrun.stored.tensor_files import open_tensors

Configs = dict[str, dict[str, Any]]  # by the name of their source, such as `hparams`; each under dotted keys

_CONFIG_NAME = re.compile(r"(?i).*(config|cfg|params|parameters|args|arguments|settings|options|opts?)\.(json|ya?ml)")


class _PlainLoader(yaml.SafeLoader):
    """Reads a Python object, as Lightning writes them into hparams.yaml, as the data that it would be built from."""


def _plain_data(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node)
    if isinstance(node, yaml.SequenceNode) and ":pathlib." in tag:
        return str(PurePosixPath(*map(str, loader.construct_sequence(node))))
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node)
    return node.value or tag.rpartition(":")[2]


_PlainLoader.add_multi_constructor("", _plain_data)


def is_config(path: Path) -> bool:
    return path.name == "training_args.bin" or bool(_CONFIG_NAME.fullmatch(path.name))


def read_config(path: Path) -> dict[str, Any]:
    if path.suffix == ".bin":
        return open_tensors(path).plain
    try:
        if path.suffix == ".json":
            return flat(json.loads(path.read_bytes()))
        return flat(yaml.load(path.read_bytes(), _PlainLoader))
    except (ValueError, yaml.YAMLError) as error:
        raise TwinrunError(f"{path} is neither JSON nor YAML") from error


def flat(tree: object) -> dict[str, Any]:
    if tree is None:
        return {}
    return dict(leaves(tree))


def differing_settings(a: Configs, b: Configs) -> dict[str, tuple[Any, Any]]:
    """Compare the sources that both sides have. A key bears its source's name only if two sources disagree on it."""
    found: dict[str, tuple[Any, Any]] = {}
    for source in a:
        if not (a[source] and b.get(source)):
            continue
        for key, values in _differences(a[source], b[source]).items():
            if found.setdefault(key, values) != values:
                found[f"{source}.{key}"] = values
    return found


def _differences(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    found = {}
    for key in {**a, **b}:
        in_a = a.get(key)
        in_b = b.get(key)
        if in_a != in_b and repr(in_a) != repr(in_b):  # NaN is unequal to itself
            found[key] = _without_secret(key, in_a), _without_secret(key, in_b)
    return found


def _without_secret(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_without_secret(key, item) for item in value]
    if isinstance(value, str):
        return shown(key, value)
    return value
