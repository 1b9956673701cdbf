"""Refuse to import the code that a stored run names in a `_target_`, unless the user trusts the run."""

from twinrun.common import trees
from twinrun.errors import TwinrunError, listing
from twinrun.settings import Settings

# The `_target_`s of twinrun's own config groups.
BUILT_IN = frozenset(
    {
        "lightning.pytorch.callbacks.EarlyStopping",
        "lightning.pytorch.callbacks.ModelCheckpoint",
        "lightning.pytorch.loggers.CSVLogger",
        "lightning.pytorch.loggers.TensorBoardLogger",
        "torch.optim.lr_scheduler.CosineAnnealingLR",
        "torch.optim.lr_scheduler.ReduceLROnPlateau",
        "torch.optim.lr_scheduler.StepLR",
    }
)


def named_code(tree: trees.Tree) -> list[str]:
    """Return each `_target_` beyond the built-in ones, and each interpolation, which could become one."""
    return [
        f"{key}={value}"
        for key, value in trees.walk(tree)
        if ("_target_" in key.split(".") and value not in BUILT_IN) or "${" in str(value)
    ]


def custom_code(settings: Settings) -> list[str]:
    return named_code({**settings.components(), "trainer": settings.trainer.extra})


def require_trust(settings: Settings, trusted: bool, holder: object, how: str) -> None:
    """`holder` is what stored the settings, and `how` the way to trust it, such as "add trust=true"."""
    if not trusted:
        refuse_code(custom_code(settings), holder, how)


def refuse_code(code: list[str], holder: object, how: str) -> None:
    if code:
        raise TwinrunError(
            f"{holder} names code that would be imported and run: {listing(dict.fromkeys(code), 20)}. "
            f"If you trust it, {how}."
        )
