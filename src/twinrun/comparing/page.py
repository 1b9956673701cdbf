"""The files that compare leaves: compare.json, scores.csv, TensorBoard's curves, the plot and report.html."""

import re
import shutil
import time
from pathlib import Path

import numpy as np

from twinrun.common.files import save_csv, to_json, write_bytes, write_text
from twinrun.common.page import save_page
from twinrun.common.plots import png
from twinrun.comparing import figures, report
from twinrun.comparing.store import Scores
from twinrun.comparing.summary import Study


def save_study(found: Study, scores: Scores) -> None:
    folder = Path(found.folder)
    write_text(folder / "compare.json", to_json(found))
    rows = zip(found.seeds, *(arm.scores for arm in found.arms), strict=True)
    save_csv(folder / "scores.csv", ["seed", *(arm.name for arm in found.arms)], rows)
    _save_events(found, scores, folder / "tensorboard")
    picture = png(figures.study_figure(found, scores))
    write_bytes(folder / "plot.png", picture)
    shown = found.comparisons[:1] if found.attribution is not None else found.comparisons
    updates = len(found.seeds) * sum(arm.updates for arm in found.arms)
    save_page(
        folder,
        picture,
        command="compare",
        verdict=", ".join(dict.fromkeys(comparison.verdict for comparison in shown)),
        answer=report.answer(found),
        arms=report.table(found),
        figure_text="Each arm's curve with a band over seeds, and each seed's change against the baseline",
        time_sentence=f"The study holds {len(found.seeds) * len(found.arms):,} runs, with {updates:,} updates in all.",
        times=[["arm", "updates per run", "share of all updates"]]
        + [[a.name, f"{a.updates:,}", f"{len(found.seeds) * a.updates / (updates or 1):.0%}"] for a in found.arms],
        cautions=found.warnings,
        notes=report.footnotes(found),
    )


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
