max_epochs: 100
max_steps: null # stop after this many updates, even within an epoch
accelerator: cpu # or gpu, auto
devices: 1 # more than one trains with DDP
