"""From a file or a DataFrame to tensors, in three stages.

1. `reader` makes a Sheet, the raw cells under their column names. It uses `text` (with `dialect` and `records`),
   `binary` or `frames`; `layout` finds the header, and `totals` (with `sums`) drops rows that are no observations.
2. `building` makes a Table: the `target`, and features in their `roles`. `columns` (with `cells`, `dates` and `labels`)
   parses each column. `sentinels`, `leaks`, `ids` and `copies` find what would spoil the model or its score, and
   `refusals` reports all that only the user can decide.
3. `split` makes a seed's Split: `partition` divides the rows, and `encoder` scales and one-hot encodes them.

`sources.load_table` does the first two. To predict, `matching` stands in for `building`.

A stored run must get the same values and the same split in every later release. So whatever changes either of them
holds only from a new number of `data.rules` on.
"""
