# Add any other argument of Lightning's Trainer with +trainer.KEY=VALUE.
max_epochs: 100
max_steps: null # stop after this many updates, even within an epoch, and validate there
accelerator: cpu # or gpu, auto
devices: 1 # more than one trains with DDP
precision: 32-true # or bf16-mixed, 64-true, ...
gradient_clip_val: null
accumulate_grad_batches: 1
fast_dev_run: false
