# @package _global_
# The Slurm path without a cluster, for a rehearsal. Needs the `slurm` extra.
defaults:
  - override /hydra/launcher: submitit_local

hydra:
  launcher:
    timeout_min: 60
