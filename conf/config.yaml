defaults:
  - _self_
  - model: mlp
  - optimizer: adam
  - trainer: default
  - data: iris # after model and optimizer, because data=table brings defaults for both
  - experiment: null
  - launcher: null
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

seed: 12345
resume: null # a run folder to continue

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}${label:${hydra.job.override_dirname}}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_sweep
    subdir: ${hydra.job.num}${label:${hydra.job.override_dirname}}
  output_subdir: null # a run stores its own settings.yaml, once it knows that the folder is free
  job:
    name: train
    chdir: false
