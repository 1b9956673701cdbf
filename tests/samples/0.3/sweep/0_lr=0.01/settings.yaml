settings:
  seed: 12345
  data:
    name: table
    shuffle: true
    batch_size: 32
    drop_last: false
    num_workers: 0
    loader: dataloader
    passes_per_epoch: 1
    train_size: 0.8
    test_size: 0.0
    path: table.csv
    target: y
    task: auto
    class_weight: null
    group: null
    order_by: null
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
  model:
    hidden:
    - 3
    activation: relu
    dropout: 0.0
    scale_inputs: false
  optimizer:
    name: adam
    lr: 0.01
    weight_decay: 0.0
    momentum: 0.0
  trainer:
    max_epochs: 2
    max_steps: null
    accelerator: cpu
    devices: 1
    precision: 32-true
    gradient_clip_val: null
    accumulate_grad_batches: 1
    fast_dev_run: false
  scheduler: null
  callbacks: {}
  logger: {}
format: 1
