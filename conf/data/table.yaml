# @package _global_
# Your own file. docs/tables.md explains each guess that these settings override.
defaults:
  - override /table_model: ${model}

data:
  name: table
  path: null
  target: null # a column's name, or its position from 0
  task: auto # or regression, classification
  class_weight: null # or balanced: each class counts the same in the loss

  ignore: []
  numeric: []
  categorical: []
  dates: []
  bins: 0 # more inputs for each number: one for each of this many quantile bins
  frequencies: 0 # more inputs for each number: a sine and a cosine for each of this many frequencies

  encoding: auto
  delimiter: auto # one character, tab or space
  header: auto # true, false, or the header's line number
  sheet: auto
  decimal: auto # point or comma
  date_order: auto # day_first, month_first or year_first
  missing: [] # more spellings of a missing value
  not_missing: [] # real values that look like a missing one, such as NA or -200
  labels: auto # exact: each spelling is a label of its own; fold: letter case never matters
  bad_lines: error # or skip, pad: for lines with too few or too many fields
  totals: auto # or keep: rows that sum up other rows are data, too
  max_cells: 200_000_000
  max_categories: 1000 # a column's rarer ones are pooled
  rules: 2 # 1 reads and splits as twinrun 0.3 did

  shuffle: true
  batch_size: 32
  drop_last: false
  num_workers: 0
  loader: dataloader
  passes_per_epoch: 1

  test_size: 0.2 # the share of rows that is kept for one last score
  train_size: 0.8 # the share of the others that trains
  group: null # a column; rows that share its value stay on one side of the split
  order_by: null # a column of dates or numbers; validation and test rows come after the training rows
  copies: together # or anywhere: copies of a row may fall on both sides of the split

optimizer:
  lr: 0.003
