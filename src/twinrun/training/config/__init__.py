"""The Hydra application. `command` decides between one run (`single`) and a sweep (`sweep_plan`, then `sweep`)."""
