defaults:
  - _self_
  - model: mlp
  - optional table_model: null # data=table points this at its defaults for the chosen model, if it has any
  - optimizer: adam
  - scheduler: none
  - callbacks: none
  - logger: tensorboard
  - trainer: default
  - data: iris # after the model and the optimizer, because data=table changes both
  - experiment: null
  - launcher: null
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

seed: 12345
resume: null # a run's or a sweep's folder to continue
trust: false # whether that folder may import the code that it names
optimized_metric: null # what a sweep ranks its jobs by, and a sweeper plugin gets: mse or log_loss unless set

logger:
  _target_: null # a logger of your own, beside those of the group

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}${label:${hydra.job.override_dirname}}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_sweep
    subdir: ${hydra.job.num}${label:${hydra.job.override_dirname}}
  output_subdir: null # a run stores its settings in settings.yaml
  job:
    name: train
    chdir: false
