"""The progress bar of runs and studies."""

import sys
from typing import NoReturn

from tqdm import tqdm


def progress_bar(
    total: int | None, unit: str, done: int = 0, delay: float = 0, shown: bool = True, layout: str | None = None
) -> "tqdm[NoReturn]":
    interval = 0.1 if sys.stderr.isatty() else 30  # in a log file, every redraw would stay
    return tqdm(
        total=total,
        initial=done,
        unit=unit,
        mininterval=interval,
        maxinterval=60,
        delay=delay,
        bar_format=layout,
        disable=not shown,
    )
