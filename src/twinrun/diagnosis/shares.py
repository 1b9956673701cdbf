"""Spell a relative distance."""

import math


def share(distance: float) -> str:
    """A percentage where that reads well, and a power of ten below it."""
    if not math.isfinite(distance):
        return "infinitely far"
    if distance >= 1e-4:
        return f"{float(f'{100 * distance:.2g}'):g}%"
    return f"{distance:.0e}".replace("e-0", "e-") if distance else "0"
