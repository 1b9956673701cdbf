# @package _global_
# The second script: a shuffling DataLoader inside the old loop over 24 batch offsets.
data:
  loader: dataloader
  shuffle: true
  passes_per_epoch: 24
