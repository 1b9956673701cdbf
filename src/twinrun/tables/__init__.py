"""Read a table, decide what its columns are, split its rows and encode them."""
