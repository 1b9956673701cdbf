"""Check the arguments of `twinrun tune`, and make a Search of them, before anything trains."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from twinrun.comparing.engines.choice import choose_engine
from twinrun.errors import TwinrunError
from twinrun.settings import ENCODING_SETTINGS, Settings
from twinrun.tables.sources import load_table, without_batching
from twinrun.tables.split import checked_partition, make_split
from twinrun.tables.table import Table
from twinrun.training.config.app import App
from twinrun.training.config.sweep_resume import search_path
from twinrun.training.folder import RunFolder
from twinrun.training.result import LOSS
from twinrun.training.runs import check_run
from twinrun.training.trust import refuse_code, require_trust
from twinrun.tuning.space import Space
from twinrun.tuning.store import Search, SearchFolder

DEFAULT_SECONDS = 60.0


def check_limit(seconds: float | None, trials: int | None) -> None:
    if seconds is not None and trials is not None:
        raise TwinrunError("A search has one limit. Give --seconds, or --trials for a search that repeats exactly.")
    if not all(0 < limit < math.inf for limit in (seconds, trials) if limit is not None):
        raise TwinrunError("seconds and trials must be above 0.")


def plan_search(
    app: App,
    overrides: Sequence[str],
    seconds: float | None,
    trials: int | None,
    read: Callable[[Settings], Table] = lambda settings: load_table(settings.data),
) -> tuple[Search, Space, Table]:
    """Return a new search, its space and its table. The engine is the fastest that can run the whole space."""
    space = Space(app, overrides)
    if not space.axes:
        raise TwinrunError("Every setting that tune would search is fixed. Give one several values, as in KEY=A,B.")
    start, samples = space.start, list(space.samples())
    for settings in samples:
        changed = without_batching(start).differences(without_batching(settings))
        of_the_rows = [key for key in changed if key.startswith(("seed", "data."))]
        if unsearchable := [key for key in of_the_rows if key.removeprefix("data.") not in ENCODING_SETTINGS]:
            raise TwinrunError(
                f"tune cannot search {unsearchable[0]}, as every trial must be scored on the same rows in the same "
                "way. Give it one value, or use `twinrun compare`."
            )
        if settings.trainer.fast_dev_run or settings.trainer.distributed:
            raise TwinrunError("tune makes whole runs on one device. Remove trainer.fast_dev_run, or the DDP settings.")
    table = read(start)
    checked_partition(table, start)
    distinct = list(dict.fromkeys([start, *samples]))
    engine = choose_engine("auto", [(settings, table) for settings in distinct], LOSS[table.task])
    if engine == "lightning":
        split = make_split(table, start)
        for settings in distinct:
            check_run(settings, table, split)
    config_dir = str(app.config_dir.absolute()) if app.config_dir else None
    limit = None if trials else seconds or DEFAULT_SECONDS
    return (
        Search(list(overrides), config_dir, app.config_name, start, table.digest, engine, limit, trials),
        space,
        table,
    )


def plan_to_resume(path: Path, seconds: float | None, trials: int | None, trust: bool) -> tuple[Search, Space, Table]:
    """Return the same for the search stored in `path`, unless its configs or its table have changed."""
    folder = SearchFolder(path)
    folder.require_plan()
    search = folder.read_plan()
    app = App(Path(search.config_dir) if search.config_dir else None, search.config_name)
    if not trust:  # composing would already import a package on the search path
        refuse_code(search_path(app, search.overrides), path, "add --trust")
    search.start = RunFolder(path).with_own_frame(search.start)
    space = search.space(app)
    for settings in (search.start, *map(space.settings, search.points), *space.samples()):
        require_trust(settings, trust, path, "add --trust")
    if changed := search.start.differences(space.start):
        raise TwinrunError(
            f"The configs have changed {min(changed)} since the search began. Restore them, or start a new search."
        )
    table = load_table(search.start.data)
    if table.digest != search.digest:
        raise folder.changed_input(search.start.data.path)
    return search.with_limit(seconds, trials), space, table
