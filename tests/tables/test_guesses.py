"""Files that invite a wrong guess: each must give the right values, or be refused."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from twinrun.errors import TwinrunError
from twinrun.settings import DataSettings
from twinrun.tables.encoder import Encoder
from twinrun.tables.matching import MatchedSheet
from twinrun.tables.sources import load_table

X = [n * 7 % 11 + 0.5 for n in range(12)]
Y = [n * n + 0.25 for n in range(12)]
COLOURS = ["red", "blue", "green"] * 4


def lines(*columns, pattern=None):
    pattern = pattern or ",".join(["{}"] * len(columns))
    return "".join(pattern.format(*row) + "\n" for row in zip(*columns, strict=True))


def read(content, target="y", **options):
    Path("t.csv").write_text(content)
    return load_table(DataSettings(name="table", path="t.csv", target=target, **options))


def read_new(table, content):
    """Return the cells that a model trained on `table` would be given, and the notes."""
    Path("new.csv").write_text(content)
    new = MatchedSheet(Path("new.csv"), Encoder.fit(table, slice(None)), DataSettings())
    columns, notes = new.features(), new.sheet.notes
    return [[c.labels[code] for code in c.values] if c.labels else c.values.tolist() for c in columns], notes


def days(year, month, day):
    return (datetime.date(year, month, day) - datetime.date(1970, 1, 1)).days


PLAIN = {
    "negative position": (lines(X, X[::-1], Y), "-1"),
    "negative position, stray delimiters": (lines(X, Y, pattern="{},{},,"), "-1"),
    "numbers as names": ("400,450,500\n" + lines(X, X[::-1], Y), "500"),
    "title with a comma": ("Results, March\n\nx,y\n" + lines(X, Y), "1"),
    "export details": ("Site,Berlin\nYear,2024\nx,y\n" + lines(X, Y), "y"),
    "aligned names with spaces": ("Flats\nfloor area    y\n" + lines(X, Y, pattern="{:10}  {:6}"), "y"),
    "psql": (" x | y\n---+---\n" + lines(X, Y, pattern=" {} | {}") + "(12 rows)\n", "y"),
    "markdown": ("| x | y |\n|---|--:|\n" + lines(X, Y, pattern="| {} | {} |"), "y"),
    "units": ("x,y\n" + lines(X, Y, pattern="{} kg,EUR {}"), "y"),
    "units with no space": ("x,y\n" + lines(X, Y, pattern="{}m²,{}"), "y"),
    "mean": ("x,y,colour\n" + lines(X, Y, COLOURS) + "Mean,42.4,\nMax,121.25,\n", "y"),
    "lone sum": ("x,y\n" + lines(X, Y) + f",{sum(Y)}\n", "y"),
    "sums": ("x,y\n" + lines(X, Y) + f"{sum(X)},{sum(Y)}\n", "y"),
    "total and source": ("c,x,y\n" + lines(COLOURS, X, Y) + f"Total (all),1,{sum(Y)}\nSource: a survey,,\n", "y"),
    "subtotals": (
        f"c,x,y\n{lines(COLOURS[:6], X[:6], Y[:6])}Subtotal,1,{sum(Y[:6])}\n"
        f"{lines(COLOURS[6:], X[6:], Y[6:])}Subtotal,1,{sum(Y[6:])}\n",
        "y",
    ),
    "dates with commas": ("x,d,y\n" + lines(X, range(10, 22), Y, pattern='{},"Mon, {} Jan 2024",{}'), "y"),
    "text over two lines": ("x,t,y\n" + lines(X, COLOURS, Y, pattern='{},"{}, dark\nor, not",{}'), "y"),
}


@pytest.mark.parametrize("name", PLAIN)
def test_the_numbers_come_through(name):
    table = read(*PLAIN[name])
    assert table.target.values.tolist() == Y
    assert X in [column.values.tolist() for column in table.features]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("x,y\n" + lines(X, range(12)).replace(".", ","), "2 names, and the rows have 3 fields"),
        ("0,1\n" + lines(X, Y), "data.header=true"),
        ("x,c,y\n" + lines(X, ["red", '"', '"'] * 4, Y), "Line 3 .* swallows the rows down to line 4"),
        ("x\ty\n" + lines(["1.200", "950"] * 6, range(12), pattern="{}\t{}"), "data.decimal"),
        ("x,y\n" + lines([f"{x} kg" for x in X[1:]] + ["900 g"], Y), "'900 g' .* not a number in kg"),
        ("x,y\n" + lines([*X[:8], "tbd", "<0.5", "low", "ask"], Y), "Line 10 .* 'tbd'"),
        ("x,y\n" + lines(range(10, 22), Y, pattern="24-01-{},{}"), "year_first"),
        ("x,y\nTotal,5\n", "1 rows with a value"),
    ],
)
def test_what_cannot_be_told_is_refused(content, words):
    with pytest.raises(TwinrunError, match=words):
        read(content, "1" if content[0] == "0" else "y")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("age", range(18, 45)),
        ("body mass index", [18 + n * 7 % 27 for n in range(27)]),
        ("visitors_per_day", [30000 + n * 731 for n in range(27)]),
        ("updates", [30000 + n * 731 for n in range(27)]),
    ],
)
def test_measurements_are_not_taken_for_ids_or_dates(name, values):
    table = read(f"{name},x,y\n" + lines(values, (X * 3)[:27], (Y * 3)[:27]))
    assert (table.features[0].kind, table.features[0].values.tolist()) == ("numeric", list(values))


def test_the_only_feature_is_no_counter_and_a_company_is_no_total():
    assert read("hours,y\n" + lines(range(1, 13), Y)).features[0].name == "hours"
    assert read("firm,x,y\n" + lines([*COLOURS[2:], "Max", "Total"], X, Y)).rows == 12


@pytest.mark.parametrize(
    "comments",
    [
        "# Please cite\n# our pond gauge readings\n",
        "# Please cite\n#\n#  level\n",
        "# Pond readings.\n",
        "# Données brutes\n",
        "# by hand\n",
    ],
)
def test_a_comment_in_prose_is_no_header(comments):
    table = read(comments + lines(X, Y, pattern="{:6} {:7}"), "1")
    assert (table.conventions.columns, table.target.values.tolist()) == (("0", "1"), Y)
    assert read(comments + "# x y\n" + lines(X, Y, pattern="{} {}"), "1").conventions.columns == ("x", "y")


@pytest.mark.parametrize("pattern", ["{}.5", "6/{}/19"])
def test_all_stray_words_are_named_at_once(pattern):
    words = ("old owner", "not yet", "see file")
    content = "x,y\n" + lines([*map(pattern.format, range(13, 22)), *words], Y)
    with pytest.raises(TwinrunError, match=r"Line 11 .*'data.missing=\[old owner,not yet,see file\]'"):
        read(content)
    assert read(content, missing=words).features[0].present.sum() == 9


def test_three_numbered_classes_in_a_small_table():
    assert read("x,y\n" + lines(X, [0, 1, 2] * 4)).target.labels == ("0", "1", "2")


@pytest.mark.parametrize(
    ("pattern", "first", "options"),
    [
        ("Jan-{}", days(2013, 1, 1), {}),
        ("03/20{}", days(2013, 3, 1), {}),
        ("{}JAN2024", days(2024, 1, 13), {}),
        ("{}-Feb-55", days(1955, 2, 13), {}),
        ("{}/02/55", days(1955, 2, 13), {}),
        ("24-01-{}", days(2024, 1, 13), {"date_order": "year_first"}),
        ("20{}", days(2013, 1, 1), {"dates": ("d",)}),
    ],
)
def test_spellings_of_dates(pattern, first, options):
    (column,) = read("d,y\n" + lines(range(13, 25), Y, pattern=pattern + ",{}"), **options).features
    assert (column.kind, column.values[0]) == ("date", first)


def test_a_merged_cell_holds_for_all_its_rows():
    book = openpyxl.Workbook()
    for row in [[], [None, "c", "y"], *([None, c, y] for c, y in zip(sorted(COLOURS), Y, strict=True))]:
        book.active.append(row)
    book.active.merge_cells("B3:B6")
    book.save("t.xlsx")
    (column,) = load_table(DataSettings(name="table", path="t.xlsx", target="y")).features
    assert [column.labels[code] for code in column.values] == sorted(COLOURS)


def test_a_new_file_inherits_the_decimal_mark_only_with_the_delimiter():
    table = read("x;z;y\n" + lines(X, X[::-1], Y, pattern="{};{};{}").replace(".", ","))
    assert read_new(table, "x;z\n1.234;2\n")[0] == [[1234], [2]]
    assert read_new(table, "x,z\n1.234,2\n")[0] == [[1.234], [2]]
    with pytest.raises(TwinrunError, match=r"data\.decimal"):
        read_new(read("x,z,y\n" + lines(X, X[::-1], Y)), "x;z\n1,234;2\n")


def test_a_new_file_keeps_every_row():
    one = read("x,y\n" + lines(X, Y))
    assert read_new(one, "x\n2,5\n7,5\n")[0] == [[2.5, 7.5]]
    np.testing.assert_equal(read_new(one, 'x\n""\n1\n""\n')[0], [[np.nan, 1, np.nan]])

    words = read(lines(COLOURS, ["a", "b"] * 6, Y), "2")
    assert read_new(words, "red,a\nblue,b\n")[0] == [["red", "blue"], ["a", "b"]]
    assert "skipped empty rows (line 2)" in read_new(words, "red,a\n,\nblue,b\n")[1]

    numbered = read("400,450,y\n" + lines(X, X[::-1], Y))
    assert read_new(numbered, "450,400\n1,2\n")[0] == [[2], [1]]
    with pytest.raises(TwinrunError, match="2 names"):
        read_new(read("x,z,y\n" + lines(X, X[::-1], Y)), "x,z\n2,5,7\n")


def test_a_new_file_must_use_the_unit_of_training():
    table = read("x,y\n" + lines(X, Y, pattern="{} kg,{}"))
    assert read_new(table, "x\n3 kg\n4\n")[0] == [[3, 4]]
    with pytest.raises(TwinrunError, match="'3 lb'"):
        read_new(table, "x\n3 lb\n")
