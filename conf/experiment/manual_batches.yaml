# @package _global_
# The first script: slices of the training rows, in a fixed order.
data:
  loader: slices
  shuffle: false
  passes_per_epoch: 1
