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
    path: table.csv
    target: kind
    task: auto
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
    activation: leaky_relu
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
