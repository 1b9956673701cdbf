"""One Lightning run: its data, model, checkpoints and folder, and predictions from it."""
