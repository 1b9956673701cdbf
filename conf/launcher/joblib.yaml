# @package _global_
# One job per core on this machine. Needs the `joblib` extra.
defaults:
  - override /hydra/launcher: joblib

hydra:
  launcher:
    n_jobs: -1
