"""Totals are left out, whatever they are called, and no real row is taken for one."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twinrun import TwinrunError
from twinrun.settings import DataSettings
from twinrun.tables.building import read_table
from twinrun.tables.reader import read_sheet
from twinrun.tables.sheet import Hints

COLUMNS = {
    "flags": lambda random, rows: random.integers(0, 2, rows),
    "digits": lambda random, rows: random.integers(0, 10, rows),
    "signed": lambda random, rows: random.integers(-5, 6, rows),
    "rare": lambda random, rows: random.poisson(0.4, rows),
    "heavy tail": lambda random, rows: np.ceil(random.pareto(0.7, rows)),
    "sorted": lambda random, rows: np.sort(random.lognormal(2, 2, rows).round()),
    "banknotes": lambda random, rows: random.choice([5, 10, 20, 50, 100, 200, 500], rows),
    "gaps": lambda random, rows: np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows).round(1)),
    "counter": lambda random, rows: np.arange(1, rows + 1),
    "year": lambda random, rows: random.integers(2018, 2022, rows),
    "doubling": lambda random, rows: 2.0 ** np.arange(rows),
    "fibonacci": lambda random, rows: (1.618034 ** np.arange(2, rows + 2) / 5**0.5).round(),
}


def sheet_of(rows, **options):
    names = ["name", *(f"c{n}" for n in range(1, len(rows[0])))]
    Path("t.csv").write_text("".join(";".join(map(str, row)) + "\n" for row in [names, *rows]), encoding="utf-8")
    return read_sheet(Path("t.csv"), DataSettings(decimal="point", **options), Hints(("name",)))


def kept_lines(rows, **options):
    return sheet_of(rows, **options).lines.tolist()


@pytest.mark.exhaustive
@settings(max_examples=200)
@given(
    seed=st.integers(0, 10**6),
    rows=st.sampled_from([4, 5, 6, 9, 12, 30]),
    kinds=st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=5),
    name=st.sampled_from(["Total", "Average", "Max", "Sum", "Oslo"]),
)
def test_no_real_row_is_dropped_by_a_coincidence(seed, rows, kinds, name):
    random = np.random.default_rng(seed)
    numbers = np.column_stack([COLUMNS[kind](random, rows) for kind in kinds])
    names = [f"firm {n}" for n in range(rows)]
    names[random.integers(rows - 1)] = name
    # The last column follows from the others, and so agrees whenever they do.
    assert len(kept_lines([[own, *row, 3 * row.sum()] for own, row in zip(names, numbers, strict=True)])) == rows


@settings(max_examples=50)
@given(
    seed=st.integers(0, 10**6),
    sizes=st.lists(st.integers(1, 12), max_size=5).flatmap(lambda sizes: st.permutations([6, *sizes])),
    name=st.sampled_from(["Insgesamt", "Итого", "合計", "Yhteensä", ""]),
    grand=st.booleans(),
    on_top=st.booleans(),
)
def test_totals_are_found_in_any_language(seed, sizes, name, grand, on_top):
    random = np.random.default_rng(seed)
    rows, everything = [], np.zeros(3)
    for size in sizes:
        group = random.uniform(10, 900, (size, 3)).round(2)
        everything += group.sum(axis=0)
        rows += [["place", *row] for row in group] + [[name, *group.sum(axis=0).round(2)]]
    if grand and len(sizes) > 1:
        rows.append([name, *everything.round(2)])
    rows = [[*row, round(row[1] / row[2], 3)] for row in (rows[::-1] if on_top else rows)]  # a rate has no sum
    if on_top and 1 in sizes:
        rows.reverse()
    assert kept_lines(rows) == [line for line, row in enumerate(rows, 2) if row[0] == "place"]
    assert len(kept_lines(rows, totals="keep")) == len(rows)


def with_subtotals(groups, size):
    numbers = np.random.default_rng(0).uniform(10, 900, (groups, size, 2)).round(2)
    rows = [row for own in numbers for row in (*(["place", *row] for row in own), ["Totaal", *own.sum(0).round(2)])]
    return rows, ["Eindtotaal", *numbers.sum((0, 1)).round(2)], ["Gemiddeld", *numbers.mean((0, 1)).round(2)]


def test_a_grand_total_at_the_other_end_and_a_mean_beside_it():
    rows, total, mean = with_subtotals(3, 10)
    for table in ([total, *rows], [*rows[::-1], total], [*rows, total, mean], [*rows, mean, total]):
        assert kept_lines(table) == [line for line, row in enumerate(table, 2) if row[0] == "place"]


@pytest.mark.parametrize(("groups", "size", "cut"), [(3, 10, -1), (50, 500, None)])
def test_subtotals_that_may_have_stayed_stop_training(groups, size, cut):
    path = sheet_of(with_subtotals(groups, size)[0][:cut]).path
    with pytest.raises(TwinrunError, match=rf"Line {size + 2} .* is the sum .*data\.totals=keep"):
        read_table(path, DataSettings(name="table", path="t", target="-1"))


@pytest.mark.parametrize("rows", [30, 25_000])
def test_a_total_of_rounded_numbers(rows):
    numbers = np.random.default_rng(0).uniform(10, 900, (rows, 3))
    assert (
        len(kept_lines([*(["a", *row] for row in numbers.round(1)), ["Somme", *numbers.sum(axis=0).round(1)]])) == rows
    )


def test_long_runs_of_equal_rows_stay():
    assert len(kept_lines([[f"firm {n}", 2020 + n // 5000] for n in range(20_000)])) == 20_000


def test_a_grade_named_average_is_no_summary():
    rows = [[["Good", "Poor", "Fair", "Fine", "Average"][n % 5], 2019 + n % 3, n * 7 % 23] for n in range(30)]
    assert len(kept_lines(rows)) == 30
