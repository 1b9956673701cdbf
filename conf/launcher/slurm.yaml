# @package _global_
# One Slurm array task per job. Needs the `slurm` extra.
# Unless you ask for others, a job gets 4 GB, and the GPUs that its trainer needs.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    timeout_min: 60
    cpus_per_task: 2
    max_num_timeout: 1000 # at the time limit, a job is requeued for as long as it makes progress
