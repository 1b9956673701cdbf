"""`twinrun compare`: whether a difference is real, over many paired seeds.

`design` makes a Plan of the arms to compare. `study` runs its missing seeds in `blocks`, on one of the `engines`, and
the `store` keeps their scores. `summary` turns those into a verdict, with `statistics`.
"""
