tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
