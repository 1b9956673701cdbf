"""Which engine can run a study's settings, and which is fastest."""

from collections.abc import Collection, Mapping, Sequence

from twinrun.comparing.memory import check_memory
from twinrun.comparing.plan import Engine
from twinrun.errors import TwinrunError
from twinrun.kernel import schedules
from twinrun.settings import ENCODING_SETTINGS, FILE_SETTINGS, Settings, name_of
from twinrun.tables.sizes import count_weights, layer_sizes
from twinrun.tables.table import Table
from twinrun.training.devices import choose_device

# Past this, a group of lanes outgrows the caches, and torch's matrix products may win. See docs/benchmarks.md.
MOST_KERNEL_WEIGHTS = 100_000
# And past this, an update takes so long that Lightning's overhead no longer counts, while idle lanes do.
_MOST_WEIGHTS_BEFORE_LIGHTNING = 1_000_000

# These settings act before any engine does, in reading and splitting the table.
_TABLE_SETTINGS = (
    *("name", "path", "target", "task", "ignore", "numeric", "categorical", "dates", *FILE_SETTINGS),
    *("not_missing", "labels", "rules"),
    *("train_size", "test_size", "group", "order_by", "copies", *ENCODING_SETTINGS),
)
_ANY = None
# What the kernel and the batched engine support: each setting with its values. They refuse every other change from
# the defaults, so a new setting, or a new value of one, goes to Lightning until it is listed here.
_SUPPORTED: Mapping[str, Collection[object] | None] = {
    **{f"data.{name}": _ANY for name in _TABLE_SETTINGS},
    **{f"data.{name}": _ANY for name in ("shuffle", "batch_size", "drop_last", "passes_per_epoch")},
    "seed": _ANY,
    "data.loader": ("dataloader", "slices"),
    "model.hidden": _ANY,
    "model.activation": ("leaky_relu", "relu", "tanh"),
    "optimizer.name": ("adam", "adamw", "sgd"),
    "optimizer.lr": _ANY,
    "optimizer.weight_decay": _ANY,
    "optimizer.momentum": _ANY,
    "trainer.max_epochs": _ANY,
    "trainer.max_steps": _ANY,
    "trainer.accelerator": ("cpu", "gpu", "auto"),
}
_KERNEL_ONLY = {"model.dropout": _ANY, "model.scale_inputs": _ANY, "trainer.gradient_clip_val": _ANY}
_METRICS = ("mse", "rmse", "accuracy", "log_loss")


def choose_engine(wanted: str, arms: Sequence[tuple[Settings, Table]], metric: str) -> Engine:
    engine = _fastest(wanted, arms, metric)
    for settings, table in arms:
        check_memory(settings, table, engine)
    return engine


def _fastest(wanted: str, arms: Sequence[tuple[Settings, Table]], metric: str) -> Engine:
    obstacles = {
        engine: next((o for s, _ in arms if (o := _obstacle(engine, s, metric))), None)
        for engine in ("kernel", "batched")
    }
    if obstacle := obstacles.get(wanted):
        raise TwinrunError(f"The {wanted} engine cannot run {obstacle}. Use --engine auto, which picks one that can.")
    if wanted == "lightning" or all(obstacles.values()):
        return "lightning"
    if wanted != "auto":
        return "kernel" if wanted == "kernel" else "batched"
    weights = max(count_weights(layer_sizes(settings, table)) for settings, table in arms)
    if obstacles["batched"]:
        return "kernel" if weights <= _MOST_WEIGHTS_BEFORE_LIGHTNING else "lightning"
    return "kernel" if weights <= MOST_KERNEL_WEIGHTS and not obstacles["kernel"] else "batched"


def _obstacle(engine: str, settings: Settings, metric: str) -> str | None:
    """Return, in words, the first thing in these settings that the engine cannot run, or None."""
    on_gpu = settings.trainer.gpus or choose_device(settings.trainer) == "cuda"  # its GPU may be on another machine
    if metric not in _METRICS:
        return f"--metric {metric}"
    supported = {**_SUPPORTED, **(_KERNEL_ONLY if engine == "kernel" else {})}
    if (scheduler := settings.scheduler) and schedules.is_known(scheduler):
        # A plateau gives each seed its own rate, and torch's optimizers have one for a whole tensor.
        supported["scheduler"] = _ANY if engine == "kernel" or scheduler["_target_"] != schedules.PLATEAU else ()
    for key, (_, value) in Settings().differences(settings).items():
        values = supported.get(key, ())
        if values is not _ANY and value not in values:
            return f"{key}={name_of(value)}"
    return "on a GPU" if on_gpu and engine == "kernel" else None
