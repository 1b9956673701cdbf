"""The end of a search: save the ensemble, score it, and compare the winner with the starting settings."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from twinrun.comparing.statistics import Floats, Scale, compare_scores, differences
from twinrun.errors import TwinrunError
from twinrun.settings import Settings
from twinrun.tables.partition import Partition
from twinrun.tables.split import Split, encode_split
from twinrun.tables.table import Table
from twinrun.training.ensemble import Members
from twinrun.training.metrics import beats_baseline, row_losses, score_outputs
from twinrun.training.result import LOSS
from twinrun.training.trained import TrainedModel
from twinrun.tuning.importance import column_importance
from twinrun.tuning.result import FORMAT, Trial, Tuning
from twinrun.tuning.sampling import importance
from twinrun.tuning.space import Space
from twinrun.tuning.standings import Standings, losses_at_others_best_epoch
from twinrun.tuning.store import START, Search, SearchFolder

_LATE = 1.1  # of the time limit


def trial_to_save(search: Search, folder: SearchFolder, winner: int) -> int:
    """Return START if the winner is behind it on the fresh seeds. The test rows have no say in this."""
    if not search.may_keep_start:
        return winner
    losses = np.stack([_validation_losses(folder, trial, search.fresh_seeds) for trial in (START, winner)])
    return START if differences(losses[0], losses[1], Scale.of(losses, False, None)).mean() > 0 else winner


def summarise(
    search: Search,
    space: Space,
    folder: SearchFolder,
    table: Table,
    rows: Partition,
    standings: Standings,
    winner: int,
    spent: Callable[[], float],
    shown_folder: str,
) -> Tuning:
    """Save the ensemble. Only now, with the winner settled, are the test rows scored."""
    point, data = search.points[winner], search.start.data
    settings = {START: search.start, winner: space.settings(point)}
    members = {trial: folder.members(trial, search.final_seeds) for trial in settings}
    saved = trial_to_save(search, folder, winner)
    kept = folder.members(saved, search.final_seeds, refit=True) if search.refits else members[saved]
    if not kept:
        raise TwinrunError("The winning settings diverged on every fresh seed. Try lower values of optimizer.lr.")
    splits = {trial: encode_split(table.encoded_as(own.data), rows) for trial, own in settings.items()}
    split = splits[saved]
    model = TrainedModel.build(settings[saved], split.encoder, kept, folder.path)
    model.save(folder.path)

    seeds = search.fresh_seeds
    losses = {trial: _validation_losses(folder, trial, seeds) for trial in settings}
    ratio = (1 - data.train_size) / data.train_size
    test: dict[str, float] = {}
    default_test: dict[str, float] = {}
    is_useful = None
    if len(split.test.y):
        y = torch.from_numpy(split.test.y)
        output = model.forward(split.test.x)
        test = score_outputs(output, y, split.encoder)
        is_useful = beats_baseline(output, split, balanced=bool(data.class_weight))
        singles = {t: _single_outputs(settings[t], members[t], splits[t], folder) for t in settings}
        on_test = {t: {seed: float(row_losses(o, y).mean()) for seed, o in own.items()} for t, own in singles.items()}
        if ranked := sorted(on_test[START], key=on_test[START].__getitem__):
            default_test = score_outputs(singles[START][ranked[len(ranked) // 2]], y, split.encoder)
        if data.order_by:  # every final run has the same validation rows, and the search has chosen by them
            losses = {trial: np.array([own.get(seed, np.nan) for seed in seeds]) for trial, own in on_test.items()}
    scale = Scale.of(np.stack(list(losses.values())), False, None)
    comparison = compare_scores("winner", losses[START], losses[winner], scale, 1, None if data.order_by else ratio)

    columns = column_importance(model, split.test) if test else {}
    history = [
        Trial(trial, space.values(search.points[trial]), _loss(standings.score(trial)), len(rounds) * search.block)
        for trial, rounds in sorted(standings.results.items())
    ]
    shares = importance(space.axes, [(search.points[trial], standings.score(trial)) for trial in standings.results])
    return Tuning(
        format=FORMAT,
        trials=len(history),
        runs=sum(trial.seeds for trial in history) + (len(settings) + search.refits) * len(seeds),
        winner=space.values(point),
        command=space.command(point if saved == winner else {}),
        test=test,
        default_test=default_test,
        test_baseline=split.baseline(split.test) if test else {},
        beats_baseline=is_useful,
        verdict=comparison.verdict,
        comparison=comparison,
        fresh_seeds=len(seeds),
        metric=LOSS["classification" if split.encoder.classes else "regression"],
        members=len(kept),
        test_rows=sorted(split.rows.test.tolist()),
        importance=shares,
        history=history,
        engine=search.engine,
        warnings=_warnings(search, len(seeds) - len(kept), spent()),
        notes=_notes(search, len(history)),
        seconds=round(spent(), 3),
        folder=shown_folder,
        column_importance=columns,
        saved="winner" if saved == winner else "start",
    )


def _validation_losses(folder: SearchFolder, trial: int, seeds: range) -> Floats:
    scores = folder.trial(trial).load(seeds)
    assert scores is not None
    return losses_at_others_best_epoch(scores.curves[0])


def _single_outputs(settings: Settings, members: Members, split: Split, folder: SearchFolder) -> dict[int, Tensor]:
    return {
        seed: TrainedModel.build(settings, split.encoder, {seed: weights}, folder.path).forward(split.test.x)
        for seed, weights in members.items()
    }


def _loss(score: float) -> float | None:
    return math.exp(score) if math.isfinite(score) else None


def _warnings(search: Search, failed: int, spent: float) -> list[str]:
    warnings, data = [], search.start.data
    if failed:
        warnings.append(f"The saved settings diverged on {failed} of the fresh seeds, which the ensemble leaves out.")
    if data.order_by and not data.test_size:
        warnings.append("The verdict flatters the winner: in time order, it comes from the rows that chose the winner.")
    if search.seconds and spent > _LATE * search.seconds:
        warnings.append(
            f"This took {spent:.0f} s, not {search.seconds:g}: starting up, one trial and the final runs cannot be "
            "cut short."
        )
    return warnings


def _notes(search: Search, trials: int) -> list[str]:
    notes = []
    if search.start.data.order_by and search.start.data.test_size:
        notes.append(
            "In time order there are no fresh splits, so the verdict is from the test rows, and for them alone."
        )
    if search.refits:
        notes.append(
            "The settings were chosen on splits that roll forward, and then refitted on all but the test rows."
        )
    if search.epochs:
        notes.append(f"To fit the time, the starting settings have trainer.max_epochs={search.epochs}.")
    if search.trials and trials < search.trials:
        notes.append(f"The search ended after {trials:,} trials, as it found no new settings to try.")
    if search.engine == "lightning":
        notes.append("These settings need the lightning engine, which is far slower, so each trial had few seeds.")
    return notes
