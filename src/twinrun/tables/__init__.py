"""From a file or a DataFrame to tensors, in three stages.

1. `reader` makes a Sheet, the raw cells under their column names. It uses `text` (with `dialect` and `records`),
   `binary` or `frames`; `layout` finds the header, and `totals` (with `sums`) drops rows that are no observations.
2. `roles` makes a Table: a target and typed features. `columns` (with `cells` and `dates`) parses each column.
3. `split` makes a seed's Split: `partition` divides the rows, and `encoder` scales and one-hot encodes them.

`sources.load_table` does the first two. To predict, `matching` stands in for `roles`.
"""
