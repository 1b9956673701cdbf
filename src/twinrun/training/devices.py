"""Which device a run gets."""

from typing import Literal

from twinrun.errors import TwinrunError
from twinrun.settings import TrainerSettings


class MissingDevice(TwinrunError):
    """This machine lacks the GPUs that the settings ask for."""


def choose_device(settings: TrainerSettings) -> Literal["cpu", "cuda"]:
    if settings.accelerator == "cpu":
        return "cpu"
    import torch

    found = torch.cuda.device_count()
    if settings.accelerator == "auto" and not found:
        return "cpu"
    if not found:
        cause = "CUDA finds no device" if torch.backends.cuda.is_built() else "this torch has no CUDA"
        raise MissingDevice(f"No GPU is available: {cause}. Use trainer.accelerator=cpu, or a machine with a GPU.")
    if found < settings.devices:
        raise MissingDevice(f"trainer.devices={settings.devices}, but there are only {found} GPUs. Lower it.")
    return "cuda"
