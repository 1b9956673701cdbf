"""Write the files of a diff, a study and a search: JSON, one self-contained page, and their data."""

import base64
import io
import re
import shutil
import time
import warnings
from importlib.metadata import version
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure

from twinrun.blaming import report as blame
from twinrun.blaming.findings import Blame
from twinrun.common.files import atomic, save_csv, to_json, write_text
from twinrun.comparing import figures
from twinrun.comparing import report as study
from twinrun.comparing.store import Scores
from twinrun.comparing.summary import Study
from twinrun.diagnosis import report as diff
from twinrun.diagnosis.findings import Diagnosis
from twinrun.diagnosis.pair import Pair
from twinrun.tuning import report as tuning
from twinrun.tuning.result import Tuning


def save_diff(diagnosis: Diagnosis, pair: Pair) -> None:
    folder = Path(diagnosis.folder)
    write_text(folder / "diff.json", to_json(diagnosis))
    _save_page(
        folder,
        _png(figures.diff_figure(diagnosis, pair)),
        command="diff",
        verdict=diagnosis.verdict,
        answer=[diff.finding(diagnosis), *diff.non_finite_sentences(diagnosis)],
        sides=zip("AB", diagnosis.sides, strict=True),
        causes=diagnosis.causes,
        same=diagnosis.same if diagnosis.verdict == "different" else [],
        differences=diff.differences(diagnosis),
        figure_text="Both runs' losses by update, with the first divergence marked",
        time_sentence=diff.time_sentence(diagnosis),
        times=diff.time_table(diagnosis),
        slow_lines=diff.slow_lines(diagnosis),
        next_step=diagnosis.next_step,
        warnings=diagnosis.notes,
    )


def save_blame(found: Blame) -> None:
    write_text(Path(found.folder, "blame.json"), to_json(found))
    _save_page(
        Path(found.folder),
        b"",
        command="blame",
        verdict=found.verdict,
        answer=[blame.finding(found)],
        sides=zip("AB", found.sides, strict=True),
        culprits=[(blame.title(c), blame.old_and_new(c), blame.explanation(c, found.scale)) for c in found.culprits],
        undo=blame.next_steps(found),
        time_sentence=blame.small_print(found),
        warnings=found.notes,
    )


def save_study(found: Study, scores: Scores) -> None:
    folder = Path(found.folder)
    write_text(folder / "compare.json", to_json(found))
    rows = zip(found.seeds, *(arm.scores for arm in found.arms), strict=True)
    save_csv(folder / "scores.csv", ["seed", *(arm.name for arm in found.arms)], rows)
    _save_events(found, scores, folder / "tensorboard")
    picture = _png(figures.study_figure(found, scores))
    with atomic(folder / "plot.png") as draft:
        draft.write_bytes(picture)
    shown = found.comparisons[:1] if found.attribution is not None else found.comparisons
    updates = len(found.seeds) * sum(arm.updates for arm in found.arms)
    _save_page(
        folder,
        picture,
        command="compare",
        verdict=", ".join(dict.fromkeys(comparison.verdict for comparison in shown)),
        answer=study.answer(found),
        arms=study.table(found),
        figure_text="Each arm's curve with a band over seeds, and each seed's change against the baseline",
        time_sentence=f"The study holds {len(found.seeds) * len(found.arms):,} runs, with {updates:,} updates in all.",
        times=[["arm", "updates per run", "share of all updates"]]
        + [[a.name, f"{a.updates:,}", f"{len(found.seeds) * a.updates / (updates or 1):.0%}"] for a in found.arms],
        cautions=found.warnings,
        notes=study.small_print(found),
    )


def save_tuning(found: Tuning) -> None:
    folder, (header, *trials) = Path(found.folder), tuning.trial_table(found)
    write_text(folder / "tune.json", to_json(found))
    save_csv(folder / "trials.csv", header, trials)
    picture = _png(tuning.tuning_figure(found))
    with atomic(folder / "plot.png") as draft:
        draft.write_bytes(picture)
    _save_page(
        folder,
        picture,
        command="tune",
        verdict=found.verdict,
        answer=tuning.answer(found),
        test_scores=tuning.score_table(found),
        winner=tuning.winner_table(found),
        train_command=found.command,
        trials=[header, *trials],
        figure_text="Each trial's validation loss, and the importance of each setting",
        time_sentence=tuning.effort(found),
        cautions=tuning.warnings(found),
        notes=tuning.small_print(found),
    )


def _png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # a name in a script that the font lacks is still a name
        figure.savefig(picture, format="png", dpi=120)
    return picture.getvalue()


def _save_page(folder: Path, picture: bytes, **content: object) -> None:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = templates.get_template("page.html").render(
        content, figure=base64.b64encode(picture).decode(), version=version("twinrun")
    )
    write_text(folder / "report.html", page)


def _save_events(found: Study, scores: Scores, folder: Path) -> None:
    """TensorBoard's own writer, as torch's would cost the import of torch."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    shutil.rmtree(folder, ignore_errors=True)  # a continued study's curves replace the earlier ones
    metric = found.metric if found.engine != "scripts" else "score"
    tags = (f"seeds/{metric}_p10", f"val/{metric}", f"seeds/{metric}_p90")
    for number, (arm, curves) in enumerate(zip(found.arms, scores.curves, strict=True)):
        writer = EventFileWriter(str(folder / f"{number}_{re.sub(r'[^A-Za-z0-9.=,-]+', '-', arm.name)[-60:]}"), 10_000)
        for epoch, values in enumerate(figures.bands(curves).T):
            points = [
                Summary.Value(tag=tag, simple_value=v) for tag, v in zip(tags, values, strict=True) if np.isfinite(v)
            ]
            writer.add_event(Event(wall_time=time.time(), step=epoch, summary=Summary(value=points)))
        writer.close()
