# Watches val/loss.
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
factor: 0.1
patience: 10
