"""`twinrun diff` for two checkpoints or two logs."""

from dataclasses import replace
from pathlib import Path

from twinrun.common.arguments import StrPath
from twinrun.common.files import claim, output_folder, require_absent
from twinrun.common.redaction import redacted
from twinrun.errors import TwinrunError, listing
from twinrun.stored.checkpoint import Checkpoint
from twinrun.stored.configs import Configs, differing_settings, is_config, read_config
from twinrun.stored.curves import compare_curves
from twinrun.stored.findings import StoredDiagnosis, worst
from twinrun.stored.logs import Log, in_order, read_logs, source_name
from twinrun.stored.page import Overlay, overlays, save_answer
from twinrun.stored.sides import Stored
from twinrun.stored.tensors import compare_tensors, non_finite

_WRITTEN = ("diff.json", "report.html")
_DIFF_OF_SCRIPTS = "twinrun diff A.py B.py"


def diff_stored(a: Stored, b: Stored, out: StrPath | None = None) -> StoredDiagnosis:
    """Compare the sides that `stored_pair` gave, and leave diff.json and report.html in the output folder."""
    if out is not None and Path(out).is_dir():  # before the work, which may be long
        require_absent(Path(out), _WRITTEN)
    diagnosis, curves = _diagnose(a, b)
    with claim(output_folder(out, "diff"), lambda folder: require_absent(folder, _WRITTEN)) as folder:
        diagnosis = redacted(replace(diagnosis, folder=str(folder)))
        save_answer(diagnosis, curves)
    return diagnosis


def _diagnose(a: Stored, b: Stored) -> tuple[StoredDiagnosis, list[Overlay]]:
    """Compare the logs if both sides have some, and the tensors likewise."""
    answer = StoredDiagnosis(verdict="identical", sides=(str(a.path), str(b.path)), summary=[])
    curves: list[Overlay] = []
    configs_a: Configs = {}
    configs_b: Configs = {}
    if a.log_files and b.log_files:
        log_a = read_logs(a.log_files)
        log_b = read_logs(b.log_files)
        answer, curves = _with_curves(answer, log_a, log_b)
        configs_a |= log_a.configs
        configs_b |= log_b.configs
    if a.own_tensor_files and b.own_tensor_files:
        checkpoint_a = _checkpoint(a)
        checkpoint_b = _checkpoint(b)
        answer = _with_tensors(answer, checkpoint_a, checkpoint_b)
        configs_a |= checkpoint_a.plain
        configs_b |= checkpoint_b.plain
    notes = [*answer.notes, *_left_out("A", a, b), *_left_out("B", b, a)]
    configs_a |= _saved_configs(a, notes)
    configs_b |= _saved_configs(b, notes)
    for side, own, other in (("A", configs_a, configs_b), ("B", configs_b, configs_a)):
        if alone := [source for source in own if source and own[source] and not other.get(source)]:
            notes.append(f"Only {side} has the settings of {listing(alone, 5)}, so they were not compared.")
    return replace(answer, settings=differing_settings(configs_a, configs_b), notes=notes), curves


def _with_curves(answer: StoredDiagnosis, a: Log, b: Log) -> tuple[StoredDiagnosis, list[Overlay]]:
    found = compare_curves(a, b)
    steps = [own.parts_at for own in found.differences if own.parts_at is not None]
    next_step = None
    if steps:  # most loggers count steps from 0, and diff counts updates from 1
        next_step = f"{_DIFF_OF_SCRIPTS} --max-steps {max(steps[0], 0) + 1}"
    elif found.verdict == "different":
        next_step = _DIFF_OF_SCRIPTS
    answer = replace(
        answer,
        verdict=found.verdict,
        summary=found.summary,
        curves=found.differences,
        notes=found.notes,
        next_step=next_step,
    )
    return answer, overlays(found, a, b)


def _with_tensors(answer: StoredDiagnosis, a: Checkpoint, b: Checkpoint) -> StoredDiagnosis:
    found = compare_tensors(a, b)
    non_finite_tensors = (non_finite(a), non_finite(b))
    summary = [*answer.summary, *found.summary]
    for side, names in zip("AB", non_finite_tensors, strict=True):
        if names:
            summary.append(f"{side} holds NaN or infinity in {listing(names, 3)}.")
    next_step = answer.next_step
    if found.verdict == "different":
        next_step = next_step or _DIFF_OF_SCRIPTS
    return replace(
        answer,
        verdict=worst([answer.verdict, found.verdict]),
        summary=summary,
        tensors=found.differences,
        non_finite_tensors=non_finite_tensors,
        notes=[*answer.notes, *found.notes],
        next_step=next_step,
    )


def _checkpoint(side: Stored) -> Checkpoint:
    checkpoint = Checkpoint(side.own_tensor_files, side.path if side.path.is_dir() else None)
    if not checkpoint.entries:
        raise TwinrunError(f"{side.path} holds no tensor or array, only plain values. Give a checkpoint with weights.")
    return checkpoint


def _left_out(name: str, side: Stored, other: Stored) -> list[str]:
    notes = []
    compared = side.own_tensor_files if other.own_tensor_files else []
    if left := [str(path) for path in side.tensor_files if path not in compared]:
        notes.append(f"{name}'s tensors in {listing(left, 2)} were not compared. To do so, give diff the files.")
    if side.log_files and not other.log_files:
        notes.append(f"Only {name} has logs, so they were not compared.")
    return notes


def _saved_configs(side: Stored, notes: list[str]) -> Configs:
    """Of the files of one name, a restart's replaces the earlier one's. One that cannot be read becomes a note."""
    configs = {}
    for path in sorted(filter(is_config, side.other_files), key=in_order):
        try:
            configs[source_name(path.relative_to(side.path))] = read_config(path)
        except (TwinrunError, OSError):
            notes.append(f"{path} cannot be read, so its settings were not compared.")
    return configs
