"""Runs on tables that twinrun 0.1 read otherwise. A setting stands in for it, and is then struck from the folder."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import yaml
from conftest import result_of

FRAME = pd.DataFrame(np.random.default_rng(0).uniform(1, 99, (30, 3)).round(2), columns=["a", "b", "y"])


def with_a_total():
    pd.concat([FRAME, FRAME.sum().round(2).to_frame().T]).to_csv("table", index=False)
    return "totals", "keep", "auto"


def with_an_index():
    FRAME.set_index("a").to_parquet("table")
    return "numeric", "[a]", []


def with_a_hidden_sheet():
    book = openpyxl.Workbook()
    book.create_sheet("old").sheet_state = "hidden"
    for page, rows in ((book.active, 20), (book["old"], 30)):
        for row in (list(FRAME), *FRAME.to_numpy()[:rows].tolist()):
            page.append(row)
    book.save("table")
    return "sheet", "old", "auto"


@pytest.mark.exhaustive
@pytest.mark.parametrize("write", [with_a_total, with_an_index, with_a_hidden_sheet])
def test_the_run_resumes_on_the_values_that_it_trained_on(cli, train, write):
    key, old, default = write()
    table = ("data=table", "data.path=table", "data.target=y")
    whole = train(*table, f"data.{key}={old}", "trainer.max_epochs=2", folder="whole")
    assert train(*table, "trainer.max_epochs=1", folder="today")["data"]["digest"] != whole["data"]["digest"]
    train(*table, f"data.{key}={old}", "trainer.max_epochs=1")
    settings = yaml.safe_load(Path("run/settings.yaml").read_text())
    settings["settings"]["data"][key] = default
    Path("run/settings.yaml").write_text(yaml.safe_dump(settings))
    assert cli("train", "resume=run", "trainer.max_epochs=2").status == 0
    assert result_of("run")["history"] == whole["history"]
