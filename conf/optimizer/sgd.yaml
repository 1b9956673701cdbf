name: sgd
lr: 0.0001
weight_decay: 0.0
momentum: 0.0
