"""Hydra: from a command to Settings, and from there to one run or a sweep."""
