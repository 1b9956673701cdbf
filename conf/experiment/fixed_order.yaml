# @package _global_
# The third script: one pass per epoch through a DataLoader that does not shuffle.
data:
  loader: dataloader
  shuffle: false
  passes_per_epoch: 1
