"""`twinrun tune`: search for settings, bag the winner, and score it on rows that the search never saw."""
