"""`twinrun train` and `predict`: a Lightning and Hydra project.

`config/` turns a command line into Settings. `runs` starts or resumes a run in its `folder`, and `fit` trains it, with
`module`, `datamodule`, `trainer` and `callbacks`. `consistency` and `trust` check a stored run before it is used.
"""
