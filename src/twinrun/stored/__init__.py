"""Compare what is already on disk: checkpoints, logs, and the files that scripts wrote. Nothing here runs any code."""
