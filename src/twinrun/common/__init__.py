"""What both halves use: files, signals, progress, terminal text, the HTML page, and Slurm."""
