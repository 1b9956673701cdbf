format: 1
settings:
  seed: 12345
  data:
    name: table
    shuffle: true
    batch_size: 5
    drop_last: false
    num_workers: 0
    loader: dataloader
    passes_per_epoch: 1
    train_size: 0.8
    test_size: 0.2
    path: table.csv
    target: kind
    task: auto
    class_weight: null
    group: null
    order_by: null
    ignore: []
    numeric: []
    categorical: []
    dates: []
    encoding: auto
    delimiter: auto
    header: auto
    sheet: auto
    decimal: auto
    date_order: auto
    missing: []
    bad_lines: error
    max_cells: 200000000
    max_categories: 1000
  model:
    hidden:
    - 3
    activation: relu
    dropout: 0.0
  optimizer:
    name: adam
    lr: 0.05
    weight_decay: 0.0
    momentum: 0.0
  trainer:
    max_epochs: 3
    max_steps: null
    accelerator: cpu
    devices: 1
    precision: 32-true
    gradient_clip_val: null
    accumulate_grad_batches: 1
    fast_dev_run: false
  scheduler:
    _target_: torch.optim.lr_scheduler.StepLR
    step_size: 2
    gamma: 0.1
  callbacks:
    early_stopping:
      _target_: lightning.pytorch.callbacks.EarlyStopping
      monitor: val/loss
      mode: min
      patience: 10
      min_delta: 0.0
  logger: {}
