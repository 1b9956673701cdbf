"""Whether a difference is real: many paired seeds, and a verdict."""
