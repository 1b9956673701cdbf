"""Results as people read them: terminal text, plots and HTML."""
