# @package _global_
# The third script, with shuffling turned back on.
data:
  loader: dataloader
  shuffle: true
  passes_per_epoch: 1
