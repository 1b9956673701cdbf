"""Settings for the benchmarks that call the engines directly."""

from collections.abc import Sequence

from twinrun.settings import Settings
from twinrun.training.config.app import App
from twinrun.training.config.compose import Composer, as_job, settings_from
from twinrun.training.config.overrides import quote_values


def read_settings(overrides: Sequence[str]) -> Settings:
    """Return the settings of `twinrun train` with these overrides."""
    config = Composer(App()).compose([quote_values(override, sweep=False) for override in overrides])
    with as_job(config):
        return settings_from(config)
