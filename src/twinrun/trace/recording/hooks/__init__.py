"""Connect the recorder to torch's modules, optimizers and loaders, which the watcher cannot see."""
