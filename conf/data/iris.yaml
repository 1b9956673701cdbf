# Fisher's iris as in the post: unscaled inputs, and the class number as a regression target.
name: iris
shuffle: true
batch_size: 5
drop_last: false
num_workers: 0
loader: dataloader # or slices: manual indexing, with no DataLoader
passes_per_epoch: 1
train_size: 0.8
test_size: 0.0
