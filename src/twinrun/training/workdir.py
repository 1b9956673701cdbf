"""Where a command's relative paths start."""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig


def working_folder() -> Path:
    """Return the folder in which the command was given, which `hydra.job.chdir` may have left."""
    moved = HydraConfig.initialized() and HydraConfig.get().job.chdir
    return Path(HydraConfig.get().runtime.cwd) if moved else Path.cwd()
