"""Read the records of an earlier format as today's."""

from typing import Any

_KINDS = {"Setup": "OptimizerConfig", "Reading": "MetricRead", "Source": "SourceLine"}
_FIELDS = {
    # Of format 1.
    "site": "location",
    "gradient_site": "gradient_location",
    "input_site": "input_location",
    "loss_site": "loss_location",
    "backward_sites": "backward_locations",
    "schedule_site": "schedule_location",
    "setup": "config",
    "strays": "train_mode_evaluations",
    # Of format 2.
    "kept": "untrained",
    "has_kinks": "has_gradient_jumps",
}
_USERS_OWN = {"settings", "streams", "environment", "kwargs", "args"}  # their keys are not ours


def event(line: dict[str, Any], version: int) -> dict[str, Any]:
    if version > 2:  # later formats have only added records and fields
        return line
    migrated = {_KINDS.get(kind, kind): _renamed(fields) for kind, fields in line.items()}
    if version == 1 and (step := migrated.get("Step")) and "edit" in step:  # format 1 kept only an edit's line
        step["edit"] = {"change": 0, "growth": 0.0, "location": step["edit"], "names": []}
    return migrated


def snapshot(fields: dict[str, Any], version: int) -> Any:
    return fields if version > 1 else _renamed(fields)


def _renamed(value: Any) -> Any:
    if isinstance(value, list):
        return [_renamed(item) for item in value]
    if isinstance(value, dict):
        return {_FIELDS.get(key, key): item if key in _USERS_OWN else _renamed(item) for key, item in value.items()}
    return value
