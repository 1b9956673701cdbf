"""Values that could be read in two ways: each is read as its author meant, or the refusal names what decides."""

import re
import shlex
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twinrun import TwinrunError
from twinrun.settings import DataSettings
from twinrun.tables.building import read_table
from twinrun.tables.encoder import Encoder
from twinrun.tables.matching import MatchedSheet
from twinrun.tables.sentinels import find_sentinels
from twinrun.training.config.compose import read_values

ROWS = 120
NOISE = np.random.default_rng(0).normal(size=(3, ROWS)).round(3)


def table_of(source, **options):
    return read_table(source, DataSettings(name="table", path="t", target="y", **options))


def frame_of(**columns):
    """Repeat each column's cells down the table, beside columns of noise."""
    repeated = {name: np.resize(np.array(cells, object), ROWS) for name, cells in columns.items()}
    frame = pd.DataFrame(repeated | {"z": NOISE[0]})
    return frame if "y" in frame else frame.assign(y=NOISE[1])


def read(options=None, **columns):
    frame_of(**columns).to_csv("t.csv", index=False)
    return table_of(Path("t.csv"), **options or {})


def read_new(table, **columns):
    pd.DataFrame(columns).assign(z=0.5).to_csv("new.csv", index=False)
    encoder = Encoder.fit(table, slice(None))
    column = MatchedSheet(Path("new.csv"), encoder, DataSettings()).features()[0]
    if column.kind == "numeric":
        return column.values.tolist()
    return [
        (*encoder.features[0].categories, None)[place] for place in encoder.features[0].places(column)[column.values]
    ]


@given(st.lists(st.integers(-999, 9999), min_size=12, max_size=12, unique=True))
@settings(max_examples=10)
def test_a_percentage_is_what_a_spreadsheet_stores(tenths):
    book = openpyxl.Workbook()
    book.active.append(["share", "y"])
    for tenth, y in zip(tenths, NOISE[0], strict=False):
        book.active.append([float(f"{tenth}e-3"), y])
    book.save("t.xlsx")
    pd.DataFrame({"share": [f"{tenth / 10}%" for tenth in tenths], "y": NOISE[0, :12]}).to_csv("t.csv", index=False)
    options = {"totals": "keep", "not_missing": ("-0.999", "9.999")}
    assert table_of(Path("t.csv"), **options).digest == table_of(Path("t.xlsx"), **options).digest


def test_a_new_file_may_write_percentages_as_fractions_but_not_as_points():
    percentages = read(share=["10%", "35%", "0", "60%"])
    fractions = read(share=[0.1, 0.35, 0, 0.6])
    points = read(share=[10, 35, 0, 60])
    for table in (percentages, fractions):
        assert read_new(table, share=["1%", "2%"]) == read_new(table, share=[0.01, 0.02]) == [0.01, 0.02]
    with pytest.raises(TwinrunError, match=r"as 10% or as 0\.1"):
        read_new(percentages, share=[10, 30])
    with pytest.raises(TwinrunError, match="Remove the signs"):
        read_new(points, share=["10%", "30%"])


@pytest.mark.parametrize("cells", [("$100", "¥100"), ("5 €", "£5"), ("10%", "30"), ("10%", "$10")])
def test_a_column_has_one_unit(cells):
    with pytest.raises(TwinrunError, match=re.escape(f"{cells[0]!r} in line 2 and {cells[1]!r} in line 3")):
        read(fee=cells)


def test_a_new_file_has_the_currency_of_training():
    euros = read(fee=["EUR 5", "EUR 7.5", "EUR 9"])
    assert read_new(euros, fee=["€6", "8"]) == [6, 8]
    with pytest.raises(TwinrunError, match="is in ¥, and in training it was in €"):
        read_new(euros, fee=["¥600"])


@pytest.mark.parametrize("codes", [["-200"], ["-999"], ["-99.99"], ["-1"], ["9999"], ["-999", "999"], ["997", "998"]])
@pytest.mark.parametrize("column", ["x", "y"])
def test_a_number_that_may_stand_for_no_value_is_asked_about(codes, column):
    cells = (2 + NOISE[2] / 3).round(1).astype(object)
    cells[::6] = np.resize(codes, 20)
    with pytest.raises(TwinrunError, match=re.escape(f"data.missing=[{','.join(codes)}], or as real with data.not_")):
        read(**{column: cells})
    table = read({"missing": codes}, **{column: cells})
    values = table.target.values if column == "y" else table.features[0].values
    assert np.count_nonzero(values > 0) == np.isfinite(values).sum() == 100
    assert read({"not_missing": codes}, **{column: cells}).rows == ROWS


def test_also_once_and_among_classes():
    with pytest.raises(TwinrunError, match=r"data\.missing=\[-9\]"):
        read(y=[-9, *abs(NOISE[1, 1:])])
    with pytest.raises(TwinrunError, match=r"data\.missing=\[-99\]"):
        read(y=[0, 1, 0, -99])


@given(seed=st.integers(0, 10**6), rows=st.sampled_from([30, 300, 3000]))
@settings(max_examples=30)
def test_ordinary_numbers_are_no_sentinels(seed, rows):
    random = np.random.default_rng(seed)
    columns = [
        random.normal(5, 20, rows).round(),
        random.lognormal(3, 1.5, rows).round(),
        random.integers(-3, 40, rows),
        random.integers(0, 100, rows),
        random.choice([-1, 1], rows),
        random.choice([1, 10, 100, 1000], rows),
        random.uniform(100, 120, rows).round() * (random.random(rows) > 0.4),
    ]
    assert [find_sentinels(column.astype(float)) for column in columns] == [[]] * len(columns)


@pytest.mark.parametrize("classes", [("NA", "EU", "APAC"), ("Na", "Cl", "Mg"), ("missing", "present", "filled")])
def test_a_class_that_is_spelled_like_a_gap_is_asked_about(classes):
    with pytest.raises(TwinrunError, match=re.escape(f"data.not_missing=[{classes[0]}]")):
        read(y=classes)
    assert set(read({"not_missing": classes[:1]}, y=classes).target.labels) == set(classes)
    assert read({"missing": classes[:1]}, y=classes).rows == 80


def test_na_is_a_gap_where_it_is_unlike_the_labels_or_stands_among_numbers_too():
    assert read(y=["NA", "male", "female"]).rows == 80
    assert read(sex=["NA", "male", "female"]).features[0].labels == ("female", "male")
    assert read(sex=["NA", "MALE", "FEMALE"], mass=[3.5, "NA", 4.5, 2]).features[0].labels == ("FEMALE", "MALE")
    regions = read(region=["NA", "EU", "APAC", ""])
    assert read_new(regions, region=["NA", ""]) == ["NA", None]


@pytest.mark.parametrize("codes", [("AA", "Aa", "aa"), ("MW", "mW"), ("AABB", "AaBb", "aabb")])
def test_codes_keep_their_letter_case(codes):
    table = read(code=[*codes, "other"])
    assert read_new(table, code=[*codes, "OTHER"]) == [*codes, "other"]
    assert read({"labels": "fold"}, code=[*codes, "other"]).features[0].labels == (codes[0], "other")
    assert read(y=codes).target.labels == codes
    with pytest.raises(TwinrunError, match=r"data\.labels=exact"):
        read(y=[*codes, "other"])
    assert read({"labels": "exact"}, y=[*codes, "other"]).target.labels == (*codes, "other")


def test_words_do_not_but_a_categorical_is_taken_as_it_is():
    words = ["Yes", "YES", "no", "No", "yes.", "Yes", "no", "NA"]
    assert read(y=words[:-1]).target.labels == ("no", "Yes")
    table = table_of(frame_of(answer=words).astype({"answer": "category"}))
    assert set(table.features[0].labels) == set(words)
    assert read_new(table, answer=words) == words


@pytest.mark.parametrize("header", ["phone,y\n", ""])
@pytest.mark.parametrize("delimiter", [",", ";"])
def test_spaces_within_a_cell_are_no_delimiter(header, delimiter):
    rows = "".join(f"+1 555 01{n % 7:02},{y}\n" for n, y in enumerate(NOISE[0]))
    Path("t.csv").write_text((header + rows).replace(",", delimiter))
    table = read_table(Path("t.csv"), DataSettings(name="table", path="t", target="-1"))
    assert table.target.values.tolist() == NOISE[0].tolist()
    assert table.features[0].labels[0] == "+1 555 0100"


def test_spaces_still_part_decimal_commas_and_quoted_names():
    for pattern in ("{} {}", '{} "Smith, J" {}'):
        rows = [pattern.format(n % 7, y).replace(".", ",") for n, y in enumerate(NOISE[0].round(2))]
        Path("t.csv").write_text("\n".join(rows))
        table = read_table(Path("t.csv"), DataSettings(name="table", path="t", target="-1"))
        assert table.target.values.tolist() == NOISE[0].round(2).tolist()


def test_one_refusal_names_every_bad_column_and_one_setting_mends_them():
    numbers = abs(NOISE[2]).tolist()
    columns = {"a": ["tbd", *numbers], "b": ["see note", *numbers], "c": [-999, *numbers], "y": ["<LOD", *NOISE[1]]}
    with pytest.raises(TwinrunError, match="has 4 problems") as refusal:
        read(**columns)
    assert re.findall(r"column '(\w)'", str(refusal.value)) == list("yabc")
    (setting,) = shlex.split(re.search(r"as missing with ('.*?')\. ", str(refusal.value))[1])
    table = read({"missing": read_values([setting])["data.missing"]}, **columns)
    assert table.rows == ROWS - 1
    with pytest.raises(TwinrunError, match=r"(?s)2 problems.*'oops'.*'later'"):
        read_new(table, a=["oops"], b=["later"], c=[1])


def test_rare_categories_are_pooled_by_the_training_rows():
    table = read({"max_categories": 2}, town=["Bonn"] * 4 + ["Ulm"] * 3 + ["Kiel", "Jena", "Kiel"])
    assert table.width == 3
    assert read_new(table, town=["Ulm", "Kiel", "Bonn", "Gera"]) == ["Ulm", None, "Bonn", None]
    town = Encoder.fit(table, np.array([0, 7, 8, 9, 18])).features[0]
    assert (town.categories, town.pooled) == (("Jena", "Kiel"), 1)
