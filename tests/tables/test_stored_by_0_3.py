"""What twinrun 0.3 stored keeps its own reading, split and predictions.

The table has all that today's rules read otherwise: copies, a repeated id, the target's logarithm, percentages, two
currencies, genotypes, the region NA, and -999 in the target. expected.json holds what 0.3 itself gave.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT, result_of

import twinrun


@pytest.fixture(autouse=True)
def expected(in_empty_folder):
    shutil.copytree(ROOT / "tests/samples/0.3", ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize("folder", ["run", "search", "ensemble"])
def test_a_model_predicts_as_it_did(expected, folder):
    assert twinrun.predict(folder, "table.csv").values[:6] == pytest.approx(expected[folder], rel=1e-5)
    loaded = twinrun.TabularRegressor.load(folder)
    assert loaded.predict(pd.read_csv("table.csv"))[:6] == pytest.approx(expected[folder], rel=1e-5)


def test_a_run_resumes_on_its_own_rows(expected):
    result = twinrun.train("resume=run", "trainer.max_epochs=4").result
    assert result.history["val/mse"] == pytest.approx(expected["run, 4 epochs"], rel=1e-5)
    assert result.split == {"train": 48, "val": 12, "test": 0}


def test_a_sweep_makes_a_missing_job_as_it_did():
    command = Path("sweep/multirun.yaml")
    command.write_text(command.read_text().replace("/sample", str(Path.cwd())))
    before = result_of("sweep/1_lr=0.1")
    shutil.rmtree("sweep/1_lr=0.1")
    for _ in range(2):  # Hydra writes multirun.yaml anew
        job = twinrun.sweep("resume=sweep").runs[1]
        assert job.folder.name == "1_lr=0.1"
        assert job.result.history["val/mse"] == pytest.approx(before["history"]["val/mse"], rel=1e-5)


def test_a_study_takes_more_seeds(expected):
    for _ in range(2):  # the second time, its parts are from two releases
        scores = twinrun.compare(resume="study", seeds=4).arms[1].scores
        assert scores == pytest.approx(expected["study, 4 seeds"], rel=1e-5)


def test_a_search_keeps_its_test_rows_and_its_model_and_goes_on(expected):
    before = json.loads(Path("search/tune.json").read_text())
    again = twinrun.tune(resume="search")
    assert again.test_rows == before["test_rows"]
    assert again.test == pytest.approx(before["test"], rel=1e-5)
    assert twinrun.predict("search", "table.csv").values[:6] == pytest.approx(expected["search"], rel=1e-5)
    longer = twinrun.tune(resume="search", trials=2)
    assert (longer.trials, longer.test_rows) == (2, before["test_rows"])
