# @package _global_
# One Slurm array task per job. Needs the `slurm` extra.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    timeout_min: 60
    cpus_per_task: 2
    mem_gb: 4
