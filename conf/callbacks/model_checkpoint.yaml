# More checkpoints, in the run's checkpoints/. Every run has best.ckpt and last.ckpt without this.
model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  filename: "{epoch:03d}"
  monitor: val/loss
  mode: min
  save_top_k: 3
  every_n_epochs: 1
