"""Record a run so that it changes none of the user's files, and sees none of another run's.

`runs.Isolation` is the way in. It puts each run into an enclosure of its own: `layered`, under the kernel's protection
(see `twinrun.sandbox`), or else `plain_copy`.
"""
