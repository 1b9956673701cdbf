"""Train small PyTorch models, learn why two runs differ, and whether the difference is real."""

__version__ = "0.1.0"
