"""Blame: undo changes and rerun, to prove which of them make B train otherwise than A."""
