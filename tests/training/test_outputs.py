"""No command writes over its inputs, or over what twinrun has stored."""

import shutil
from pathlib import Path

import pytest
from conftest import ROOT

TABLE = ("data=table", "data.path=table.csv", "data.target=y", "data.rules=1", "trainer.max_epochs=1")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture(autouse=True)
def stored(in_empty_folder):
    shutil.copytree(ROOT / "tests/samples/0.3", ".", dirs_exist_ok=True)
    shutil.copy("table.csv", "moved.csv")
    Path("new.csv").write_text(
        "".join(line.rpartition(",")[0] + "\n" for line in Path("table.csv").read_text().split())
    )


@pytest.mark.parametrize("model", ["run", "search", "ensemble"])
def test_predictions_replace_nothing_of_value(cli, model):
    Path("link.csv").symlink_to("run/best.ckpt")
    before = contents()
    of_others = ["run/settings.yaml", "run/best.ckpt", "search/trials.csv", "study/scores.csv", "sweep/sweep.csv"]
    for output in ("new.csv", "table.csv", "moved.csv", "link.csv", *of_others):
        cli("predict", model, "new.csv", "--output", output).refused("would overwrite")
    cli("predict", model, "new.csv", "--output", "run/search.json").refused("CSV")
    assert contents() == before


@pytest.mark.parametrize("output", ["predictions.csv", "run/predictions.csv"])
def test_they_do_replace_earlier_ones(cli, output):
    names = Path("table.csv").read_text().split()[0].split(",")
    for keep in ([f"--keep={name}" for name in names], []):
        assert cli("predict", "run", "table.csv", *keep, "--output", output).status == 0
    assert Path(output).read_text().startswith("prediction\n")


def test_an_export_does_not_follow_a_link_into_a_run(cli):
    Path("model.onnx").symlink_to("run/best.ckpt")
    cli("export", "run", "--output", "model.onnx").refused("cannot be one")


@pytest.mark.parametrize("folder", ["run", "search", "ensemble", "study", "sweep"])
def test_a_run_or_a_sweep_takes_no_folder_that_holds_other_work(cli, folder):
    before = contents()
    cli("train", *TABLE, f"hydra.run.dir={folder}").refused("already holds", "hydra.run.dir")
    cli("train", "-m", *TABLE, "seed=1,2", f"hydra.sweep.dir={folder}").refused("already holds", "hydra.sweep.dir")
    assert contents() == before


def test_nor_one_with_a_file_that_it_would_write(cli):
    Path("mine").mkdir()
    for name in ("mine/sweep.csv", "mine/notes.txt", "run/notes.txt"):
        Path(name).write_text(name)
    before = contents()
    cli("train", "-m", *TABLE, "seed=1,2", "hydra.sweep.dir=mine").refused("sweep.csv")
    cli("train", "resume=run", "hydra.run.dir=mine").refused("notes.txt")
    assert contents() == before
