"""Why two runs differ. It reads traces, never live objects or source text."""
