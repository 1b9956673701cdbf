# No callbacks beyond those that keep the run's folder.
