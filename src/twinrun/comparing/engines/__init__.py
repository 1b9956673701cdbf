"""Ways to train many seeds. Seed s is always the run that `twinrun train seed=s` makes."""
