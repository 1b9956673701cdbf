"""`twinrun tune`: search, save an ensemble of the winner, and score it on rows that the search never saw.

`search` runs rounds of trials, which `sampling` draws from the `space`. `jobs` trains them on compare's engines,
`standings` ranks them, and `budget` keeps the time. `summary` makes the ensemble and its scores.
"""
