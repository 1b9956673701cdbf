"""Hydra: from overrides to Settings, and sweeps through its launchers."""
