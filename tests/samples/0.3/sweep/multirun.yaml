hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}${label:${hydra.job.override_dirname}}
  sweep:
    dir: /sample/sweep
    subdir: ${hydra.job.num}${label:${hydra.job.override_dirname}}
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    _target_: hydra._internal.core_plugins.basic_sweeper.BasicSweeper
    max_batch_size: null
    params: null
  help:
    app_name: ${hydra.job.name}
    header: '${hydra.help.app_name} is powered by Hydra.

      '
    footer: 'Powered by Hydra (https://hydra.cc)

      Use --hydra-help to view Hydra specific help

      '
    template: '${hydra.help.header}

      == Configuration groups ==

      Compose your configuration from those groups (group=option)


      $APP_CONFIG_GROUPS


      == Config ==

      Override anything in the config (foo.bar=value)


      $CONFIG


      ${hydra.help.footer}

      '
  hydra_help:
    template: 'Hydra (${hydra.runtime.version})

      See https://hydra.cc for more info.


      == Flags ==

      $FLAGS_HELP


      == Configuration groups ==

      Compose your configuration from those groups (For example, append hydra/job_logging=disabled
      to command line)


      $HYDRA_CONFIG_GROUPS


      Use ''--cfg hydra'' to Show the Hydra config.

      '
    hydra_help: ???
  hydra_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  job_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  env: {}
  mode: MULTIRUN
  searchpath: []
  callbacks: {}
  output_subdir: null
  overrides:
    hydra:
    - hydra.job.config.override_dirname.exclude_keys=['data','data.path','data.target','logger','model.hidden','trainer.max_epochs']
    - hydra.sweep.dir='/sample/sweep'
    - hydra.mode=MULTIRUN
    task:
    - data=table
    - data.path='table.csv'
    - data.target='y'
    - model.hidden=[3]
    - trainer.max_epochs=2
    - logger=none
    - optimizer.lr=0.01,0.1
  job:
    name: train
    chdir: false
    override_dirname: optimizer.lr=0.01,0.1
    id: ???
    num: ???
    config_name: config
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys:
        - data
        - data.path
        - data.target
        - logger
        - model.hidden
        - trainer.max_epochs
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: /sample
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: /twinrun/conf
      schema: file
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: ???
    choices:
      launcher: null
      experiment: null
      data: table
      trainer: default
      logger: none
      callbacks: none
      scheduler: none
      optimizer: adam
      model: mlp
      table_model: mlp
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: none
      hydra/hydra_logging: none
      hydra/hydra_help: default
      hydra/help: default
      hydra/sweeper: basic
      hydra/launcher: basic
      hydra/output: default
  verbose: false
seed: 12345
resume: null
trust: false
optimized_metric: null
logger:
  _target_: null
model:
  hidden:
  - 3
  activation: relu
  dropout: 0.0
  scale_inputs: false
optimizer:
  name: adam
  lr: 0.003
  weight_decay: 0.0
scheduler: {}
callbacks: {}
trainer:
  max_epochs: 2
  max_steps: null
  accelerator: cpu
  devices: 1
  precision: 32-true
  gradient_clip_val: null
  accumulate_grad_batches: 1
  fast_dev_run: false
data:
  name: table
  path: table.csv
  target: 'y'
  task: auto
  class_weight: null
  ignore: []
  numeric: []
  categorical: []
  dates: []
  bins: 0
  frequencies: 0
  encoding: auto
  delimiter: auto
  header: auto
  sheet: auto
  decimal: auto
  date_order: auto
  missing: []
  bad_lines: error
  totals: auto
  max_cells: 200000000
  max_categories: 1000
  shuffle: true
  batch_size: 32
  drop_last: false
  num_workers: 0
  loader: dataloader
  passes_per_epoch: 1
  test_size: 0.0
  train_size: 0.8
  group: null
  order_by: null
