"""A file as people save it must read as its clean twin, or be refused with the place and the fix."""

import csv
import datetime
import decimal
import gzip
import io
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twinrun.errors import TwinrunError
from twinrun.settings import DataSettings
from twinrun.tables.building import read_table
from twinrun.tables.sources import load_table

HEADER = ["Größe", "town", "sold", "price"]
TOWNS = ["Besançon", "New York", "Köln, Süd"]
ROWS = [
    [
        round(31.5 + (n * 37 % 29) * 1.25, 2),
        TOWNS[n % 3],
        datetime.date(2023, 1, 3) + datetime.timedelta(9 * n),
        950 + n * n * 7.5,
    ]
    for n in range(30)
]


def text(rows=ROWS, header=HEADER, delimiter=",", number=str, date=str, **dialect):
    def spell(cell):
        return number(cell) if isinstance(cell, float) else date(cell) if isinstance(cell, datetime.date) else cell

    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n", **dialect)
    writer.writerows([*([header] if header else []), *([*map(spell, row)] for row in rows)])
    return out.getvalue()


def read(content, target="price", **options):
    if content is not None:
        Path("table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_table(DataSettings(name="table", path="table.csv", target=target, **options))


def edited(line, new):
    lines = text().splitlines()
    lines[line - 1] = new
    return "\n".join(lines)


def inserted(line, new):
    lines = text().splitlines()
    return "\n".join([*lines[: line - 1], new, *lines[line - 1 :]])


def european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


def test_the_clean_file_gives_the_right_values():
    table = read(text())
    size, town, sold = table.features
    assert size.values.tolist() == [row[0] for row in ROWS]
    assert [town.labels[code] for code in town.values] == [row[1] for row in ROWS]
    assert sold.values.tolist() == [(row[2] - datetime.date(1970, 1, 1)).days for row in ROWS]
    assert table.target.values.tolist() == [row[3] for row in ROWS]
    assert (table.task, table.ignored, table.notes) == ("regression", {}, [])


TWINS = {
    "tabs": text(delimiter="\t"),
    "pipes": text(delimiter="|"),
    "spaces": text(delimiter=" ").replace(" 2023", "    2023"),
    "aligned": "\n".join("".join(f"{cell!s:<14}" for cell in row) for row in [HEADER, *ROWS]),
    "decimal commas": text(delimiter=";", number=european),
    "quoted decimal commas": text(number=european),
    "thousands": text(number="{:,.2f}".format),
    "thin spaces": text(delimiter=";", number=lambda n: european(n).replace(".", "\u202f")),
    "currency": text(number="${:,.2f}".format),
    "exponents": text(number="{:.8E}".format),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "bom": text().encode("utf-8-sig"),
    "utf-16": text(delimiter="\t").encode("utf-16"),
    "utf-16, big-endian": ("\ufeff" + text()).encode("utf-16-be"),
    "utf-32": text().encode("utf-32"),
    "space after the comma": "\n".join(", ".join(f'"{cell}"' for cell in row) for row in [HEADER, *ROWS]),
    "cp1252": text().encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", text()),
    "crlf": text().replace("\n", "\r\n"),
    "cr": text().replace("\n", "\r"),
    "title": "House sales, 2023\n\n" + text(),
    "padded title": "House sales,,,\nExported:,2024-01-05,,\n,,,\n" + text(),
    "comments": "# source: a survey\n# a, b, c, d\n" + inserted(9, "# checked"),
    "commented header": "# " + text(),
    "excel hint": "sep=;\n" + text(delimiter=";"),
    "fence": f"```csv\n{text()}```\n",
    "units": inserted(2, "m2,,date,EUR"),
    "units that are signs": inserted(2, "-,,,$"),
    "units that are all none": inserted(2, "-,,,-"),
    "group names": "house,,sale,\n" + text(),
    "repeated header": inserted(12, ",".join(HEADER)),
    "blank rows": inserted(5, "\n  \n,,,") + "\n,,,\n\n",
    "trailing columns": text().replace("\n", ",,\n"),
    "trailing delimiter on rows only": text(header=None).replace("\n", ",\n").join([",".join(HEADER) + "\n", ""]),
    "padding": text([[a, f" {b} ", c, d] for a, b, c, d in ROWS], [f" {name} " for name in HEADER]),
    "capitals": text(header=[name.upper() for name in HEADER]),
    "one label in capitals": text().replace("New York", "NEW YORK", 1),
    "totals": text() + "Total,,,99\n",
    "footnote": text() + "\nSource: the land registry\n",
    "row names": text([[str(n + 1), *row] for n, row in enumerate(ROWS)]),
    "day first": text(date="{:%d/%m/%Y}".format),
    "month first": text(date="{:%m/%d/%y}".format),
    "dotted dates": text(date="{:%d.%m.%Y}".format),
    "month names": text(date="{:%b %d, %Y}".format),
    "timestamps": text(date="{}T00:00:00Z".format),
}


@pytest.mark.parametrize("name", TWINS)
def test_twins_read_the_same(name):
    assert read(TWINS[name]).digest == read(text()).digest


def test_a_file_without_a_header_keeps_its_first_row():
    assert read(text(header=None), target="3").digest == read(text()).digest


def test_a_row_of_very_long_numbers_is_no_crash():
    bits = [[f"{2**5000 + n:b}", n % 7, n / 3] for n in range(12)]
    assert read(text(bits, header=None), target="2").rows == 12
    with pytest.raises(TwinrunError, match="has 2 names"):
        read(text([[bits[0][0], *row[1:]] for row in bits], ["x", "price"]))


def test_numbers_as_column_names():
    rows = [[n % 7 + 0.5, n % 5 + 0.5, n % 3 + 0.5, n / 2] for n in range(20)]
    assert read(text(rows, ["0", "1", "2", "3"]), target="3").rows == 20
    assert read(text(rows, ["1990", "2000", "2010", "2020"]), target="2020").rows == 20


@pytest.mark.parametrize("spelling", ["", "NA", "n/a", "?", "NaN", "null", "None", "-", "#DIV/0!", " "])
def test_spellings_of_missing(spelling):
    table = read(edited(3, f"{spelling},New York,2023-01-12,957.5") + f"\n40,New York,2024-01-01,{spelling}")
    assert np.isnan(table.features[0].values).tolist() == [row == 1 for row in range(30)]
    assert "dropped 1 row with no target" in table.notes


@pytest.mark.parametrize(
    ("content", "words", "fix"),
    [
        (edited(7, "1,Bonn,2023-01-01,5,6"), ["Line 7", "5 fields", "data.bad_lines"], {"bad_lines": "skip"}),
        (edited(31, "1,Bonn"), ["Line 31", "2 fields", "data.bad_lines=pad"], {"bad_lines": "pad"}),
        (
            edited(5, "about 40,Bonn,2023-01-01,5"),
            ["Line 5", "'Größe'", "data.missing"],
            {"missing": ("about 40",)},
        ),
        (edited(2, "about 40,Bonn,2023-01-01,5"), ["Line 2", "'about 40'"], {"ignore": ("größe",)}),
        (edited(5, "40,Bonn,2023-02-30,5"), ["Line 5", "'sold'", "not a date"], {"ignore": ("sold",)}),
        (
            text(date=lambda d: f"{d.month}/{d.day % 12 + 1}/2023"),
            ["'sold'", "data.date_order"],
            {"date_order": "day_first"},
        ),
        (
            text(delimiter=";", number=lambda n: f"1,{int(n) % 900 + 100}"),
            ["data.decimal"],
            {"decimal": "comma"},
        ),
        (text().replace("price", "cost"), ["no column 'price'", "'cost'"], {"target": "cost"}),
        (edited(9, '40,"Bonn,2023-01-01,5').replace('"Köln, Süd"', "Köln"), ["Line 9", "quote"], None),
        ("", ["is empty"], None),
        (",".join(HEADER), ["no rows"], None),
        (b"PK\x03\x04junk", ["not a readable workbook"], None),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_broken_and_ambiguous_files_name_the_place_and_the_fix(content, words, fix):
    with pytest.raises(TwinrunError) as refusal:
        read(content)
    assert [word for word in words if word not in str(refusal.value)] == []
    if fix:
        assert read(content, **fix).rows >= 29


def test_trouble_far_below_the_sample_is_still_found():
    rows = [[n % 97 + 0.5, TOWNS[n % 2], "", n % 89 + 0.25] for n in range(3000)]
    assert read((text(rows) + "1.5,Besançon,,2\n").replace("Besançon", "Bonn", 1500).encode("cp1252")).rows == 3001
    with pytest.raises(TwinrunError, match=r"Line 3002 .* 'oops'"):
        read(text(rows) + "oops,Bonn,,2\n")


@pytest.mark.parametrize("dialect", [{}, {"delimiter": ";", "number": european}, {"quoting": csv.QUOTE_ALL}])
def test_a_file_parsed_in_many_pieces_reads_as_in_one(monkeypatch, dialect):
    # Pieces differ in what they look like: words, codes or gaps; whole numbers, gaps or fractions.
    labels, sizes = ["Köln, Süd", "007", "", "TRUE", 'a "b"\nc'], [3, "", 2.5, "n.d.", 1234.5]
    rows = [[sizes[n // 400], labels[n // 400] if n else "007", n % 7, n % 89 + 0.25] for n in range(2000)]
    content = text(rows, **dialect).replace("\n", "\n\n", 1) + "\n"
    whole = read(content)
    monkeypatch.setattr("twinrun.tables.records.LONGEST_LINE", 500)
    assert read(content).digest == whole.digest
    assert whole.features[0].values[::400] == pytest.approx([3, np.nan, 2.5, np.nan, 1234.5], nan_ok=True)
    assert whole.features[1].labels == ("007", 'a "b" c', "Köln, Süd", "TRUE")


@pytest.mark.exhaustive
@pytest.mark.parametrize("width", [4, 255, 256, 300])
def test_a_long_row_does_not_make_up_for_a_short_one(width):
    rows = [[n + column + 0.5 for column in range(width)] for n in range(400)]
    rows[350].append(rows[360].pop())
    with pytest.raises(TwinrunError, match=f"Line 351 .* {width + 1} fields"):
        read(text(rows, header=None), target="0")


@pytest.mark.parametrize("form", ["%H:%M", "%H:%M:%S", "%I:%M %p"])
def test_clock_times_are_shares_of_a_day(form):
    rows = [[datetime.time(n * 47 // 60, n * 47 % 60).strftime(form), *row[2:]] for n, row in enumerate(ROWS)]
    start = read(text(rows, ["start", *HEADER[2:]])).features[0]
    assert start.values == pytest.approx([n * 47 / 1440 for n in range(30)])
    rows[0][0] = "59:30" if form.endswith("S") else "1:00:30"
    assert "two forms" in read(text(rows, ["start", *HEADER[2:]])).ignored["start"]


def test_workbooks_and_parquet_read_as_the_text_does():
    expected = read(text()).digest
    book = openpyxl.Workbook()
    book.active.append(["Notes", "on the data"])
    book.active.append(["prices are in", "euros"])
    page = book.create_sheet("Δεδομένα")
    for row in (["House sales"], [], HEADER, *ROWS):
        page.append([None, *row])
    book.save("table.csv")
    assert read(None).digest == expected
    book.copy_worksheet(page)
    book.save("table.csv")
    with pytest.raises(TwinrunError, match=r"data\.sheet"):
        read(None)
    assert read(None, sheet="Δεδομένα").digest == expected
    pd.DataFrame(ROWS, columns=HEADER).to_parquet("table.csv")
    assert read(None).digest == expected


def test_a_hidden_sheet_is_read_only_by_name():
    book = openpyxl.Workbook()
    hidden = book.create_sheet("old")
    hidden.sheet_state = "hidden"
    for page, rows in ((book.active, ROWS[:20]), (hidden, ROWS)):
        for row in (HEADER, *rows):
            page.append(row)
    book.save("table.csv")
    assert (read(None).rows, read(None, sheet="old").rows) == (20, 30)


@pytest.mark.parametrize("names", [[None], ["plot"], ["plot", None]])
def test_a_stored_index_is_no_feature(names):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    frame.set_index([pd.Index([n * 37 % 11 + 0.5 for n in range(30)], name=name) for name in names]).to_parquet(
        "table.csv"
    )
    table = read(None)
    assert (table.digest, list(table.ignored.values())) == (read(text()).digest, ["the stored index"] * len(names))
    assert read(None, target="-1").digest == table.digest


def test_decimals_are_numbers():
    sizes = [decimal.Decimal(f"{n % 9 + 1}.{n * 31:03}") if n else None for n in range(30)]
    frame = pd.DataFrame({"size": sizes, "price": [row[3] for row in ROWS]})
    frame.to_parquet("table.csv")
    for table in (read(None), read_table(frame, DataSettings(name="table", path="frame", target="price"))):
        np.testing.assert_equal(table.features[0].values, [np.nan, *map(float, sizes[1:])])


@given(st.lists(st.sampled_from(["€5", "½", "m²", "Ærø", "ÄÖÜ", "naïve", "q"]), min_size=4, max_size=4, unique=True))
@settings(max_examples=20)
def test_short_files_keep_their_accents(labels):
    for encoding in ("utf-8", "cp1252", "utf-16"):
        table = read(text([[label, n + 0.5] for n, label in enumerate(labels)], ["x", "price"]).encode(encoding))
        assert sorted(table.features[0].labels) == sorted(labels)


def test_another_encoding_is_asked_for_and_nothing_else_is_said(caplog):
    content = text([[n % 7, n / 3] for n in range(20)], ["面積、平米", "price"]).encode("shift_jis")
    with pytest.raises(TwinrunError, match=r"Set data\.encoding"):
        read(content)
    assert not caplog.records
    assert read(content, encoding="shift_jis").features[0].name == "面積、平米"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_must_be_named(encoding):
    with pytest.raises(TwinrunError, match=r"Set data\.encoding"):
        read(text().encode(encoding))
    assert read(None, encoding=encoding).digest == read(text()).digest


@given(st.lists(st.floats(-1e100, 1e100), min_size=10, max_size=10, unique=True))
@settings(max_examples=20)
def test_numbers_keep_their_last_bit(numbers):
    """A stored run's digest depends on it."""
    table = read(
        text([[n, number] for n, number in enumerate(numbers)], ["price", "x"]),
        numeric=("x",),
        totals="keep",
        decimal="point",
    )
    assert table.features[0].values.tolist() == numbers


def test_lines_are_counted_through_cells_that_span_them(monkeypatch):
    content = 'x,note,price\n1.5,"a\n\nb",2\n\n# so far\n2.5,"c\nd",3,\n' + "3.5,e,4\n" * 400
    with pytest.raises(TwinrunError, match=r"Line 409 .* 2 fields"):
        read(content + "1,2\n")
    monkeypatch.setattr("twinrun.tables.records.LONGEST_LINE", 500)
    for rows_below in (0, 1, 400):
        with pytest.raises(TwinrunError, match=r"Line 409 .* never closed"):
            read(content + '1,2,"3\n' + "3.5,e,4\n" * rows_below)


def test_columns_that_teach_nothing_are_ignored_with_the_reason():
    header = ["n", "customer_id", "code", "remark", "blank", "same", "age", "price"]
    rows = [[n + 1, n * 7919 % 1009, f"x{n}", f"it was day {n}", "", 7, n * 5 % 13, n * 0.5] for n in range(40)]
    table = read(text(rows, header))
    assert [column.name for column in table.features] == ["age"]
    assert {name: reason.split(":")[0] for name, reason in table.ignored.items()} == {
        **{"n": "a row counter", "customer_id": "an id", "code": "an id"},
        **{"remark": "free text", "blank": "empty", "same": "constant"},
    }
    chosen = read(None, numeric=("n",), categorical=("age",))
    assert [(column.name, column.kind) for column in chosen.features] == [
        ("n", "numeric"),
        ("age", "categorical"),
    ]


def test_leaks_and_lone_classes_are_warned_of():
    rows = [[n % 7, n * n % 11, n % 7 + n * n % 11 + 0.5, "ab"[n % 2] if n else "c"] for n in range(60)]
    content = text(rows, ["a", "b", "sum", "class"])
    assert "follows exactly from 'a', 'b'" in read(content, "sum").warnings[0]
    assert "only one row has the class 'c'" in read(content, "class").warnings[0]
    estimates = [[row[0], row[3] + n * 37 % 11 * 20, row[3]] for n, row in enumerate(ROWS)]
    assert "'estimate' all but equals" in read(text(estimates, ["a", "estimate", "price"])).warnings[0]


@pytest.mark.parametrize("labels", [["007", "08", "9"], ["FALSE", "TRUE"], ["+", "-"], ["Mild", "None"], ["A", "a"]])
def test_class_labels_stay_as_written(labels):
    table = read(text([[n * 0.5, labels[n % len(labels)]] for n in range(30)], ["x", "price"]))
    assert (table.task, table.rows, table.target.labels) == ("classification", 30, tuple(labels))


def test_limits_are_stated():
    with pytest.raises(TwinrunError, match=r"cells.*data\.max_cells"):
        read(text(), max_cells=100)
    with pytest.raises(TwinrunError, match=r"'town' has 3 different labels.*data\.max_categories"):
        read(text(), "town", max_categories=2)
    with pytest.raises(TwinrunError, match="300,001 fields, and the limit is 200,000"):
        read("1," * 300_000)
    for content in ("1," * 25_000_000, text() + "x" * 5_000_000):
        with pytest.raises(TwinrunError, match=r"Line (1|32) .* the limit is 4,000,000"):
            read(content)


@pytest.mark.exhaustive
@settings(max_examples=200)
@given(
    seed=st.integers(0, 10**6),
    kinds=st.lists(st.sampled_from(["float", "whole", "label", "date"]), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t|"),
    number=st.sampled_from([str, european, "{:,.2f}".format]),
    date=st.sampled_from(["{}", "{:%d/%m/%Y}", "{:%m/%d/%Y}", "{:%d %b %Y}"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.sampled_from(["", "My export\n\n", "# made by hand; twice\n"]),
    missing=st.sampled_from(["", "NA", "?"]),
    header=st.booleans(),
)
def test_random_tables_in_random_dialects(
    seed, kinds, delimiter, number, date, encoding, line_end, quoting, above, missing, header
):
    random = np.random.default_rng(seed)
    makers = {
        "float": lambda: round(float(random.normal(0, 3000)), 2),
        "whole": lambda: int(random.integers(100, 900)),
        "label": lambda: ["a;b", "café", 'say "hi"', "x, y"][random.integers(4)],
        "date": lambda: datetime.date(2020, 1, 1) + datetime.timedelta(int(random.integers(900))),
    }
    rows = [
        [missing if random.random() < 0.05 else makers[k]() for k in kinds] + [makers["float"]()] for _ in range(40)
    ]
    names = [f"feature {n}" for n in range(len(kinds))] + ["price"]
    content = above + text(rows, names if header else None, delimiter, number, date.format, quoting=quoting)
    table = read(content.replace("\n", line_end).encode(encoding), "price" if header else str(len(kinds)))

    for column, cells in zip([*table.features, table.target], zip(*rows, strict=True), strict=True):
        if column.kind == "categorical":
            assert [column.labels[code] if code >= 0 else missing for code in column.values] == list(cells)
        else:
            days = [(c - datetime.date(1970, 1, 1)).days if isinstance(c, datetime.date) else c for c in cells]
            np.testing.assert_allclose(column.values, [np.nan if c == missing else c for c in days], rtol=1e-14)


def test_a_gzip_file_reads_as_what_it_holds():
    assert read(gzip.compress(text().encode("utf-16"))).digest == read(text()).digest


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: gzip.compress(b"a,price\n" + b"1,2\n" * 3_000_000, 1), "more than the limit of 600,000 cells"),
        (lambda: gzip.compress((b"x" * 99_999 + b"\n") * 250, 1), "30 bytes for each"),
        (lambda: gzip.compress(b"1" * 5_000_000, 1), "a line beyond the limit"),
        (lambda: gzip.compress(text().encode())[:-20], "damaged gzip file"),
        (lambda: gzip.compress(b""), "is empty"),
        (lambda: gzip.compress(gzip.compress(text().encode())), "is compressed"),
    ],
)
def test_the_limits_hold_for_what_a_gzip_file_unpacks_to(content, message):
    with pytest.raises(TwinrunError, match=f"table.csv .*{message}"):
        read(content(), max_cells=600_000)
