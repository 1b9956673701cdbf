defaults:
  - default

accelerator: auto
devices: 2
