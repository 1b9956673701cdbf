"""A stored file that is cut short, or contradicts its folder, is refused, and nothing is written."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml
from conftest import ROOT, quick

import twinrun
from twinrun.errors import TwinrunError
from twinrun.training.consistency import open_run

TABLE = ("data=table", "data.path=table.csv", "data.target=kind", "model.activation=tanh", "trainer.max_epochs=3")
COMMANDS = ("predict run table.csv", "train resume=run trainer.max_epochs=4", "diff run run", "compare run good")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("made"))
        shutil.copy(ROOT / "tests/samples/v1/table.csv", folder)
        twinrun.train(*TABLE, out="run")
        twinrun.train(*TABLE, "seed=1", out="other")
    return folder


@pytest.fixture(params=["new", "released"])
def release(request, made):
    shutil.copytree(made, ".", dirs_exist_ok=True)
    if request.param == "released":
        shutil.rmtree("run")
        shutil.copytree(ROOT / "tests/samples/v1/run", "run")
    shutil.copytree("run", "good")
    return request.param


def assert_refused(cli, name, commands=COMMANDS):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != ".lock"}

    before = files()
    for command in commands:
        cli(*command.split()).refused(name)
    assert files() == before


def edit(file, key, value):
    path = Path(file)
    node = document = (json.loads if path.suffix == ".json" else yaml.safe_load)(path.read_text())
    *parents, last = (int(part) if part.isdecimal() else part for part in key.split("."))
    for part in parents:
        node = node[part]
    node[last] = value
    path.write_text(json.dumps(document) if path.suffix == ".json" else yaml.safe_dump(document))


@pytest.mark.parametrize(
    "name", quick(1, ["settings.yaml", "result.json", "encoder.json", "environment.json", "best.ckpt", "last.ckpt"])
)
def test_a_file_that_is_cut_short(cli, release, name):
    os.truncate(path := Path("run", name), path.stat().st_size * 2 // 3)
    assert_refused(cli, name)


def test_settings_cut_at_any_line_even_with_no_checkpoint_to_tell(release):
    for name in ("best.ckpt", "last.ckpt", "result.json"):
        Path("run", name).unlink()
    lines = Path("run/settings.yaml").read_text().splitlines(keepends=True)
    for end in range(len(lines)):
        Path("run/settings.yaml").write_text("".join(lines[:end]))
        with pytest.raises(TwinrunError, match=r"settings\.yaml is damaged"):
            open_run(Path("run"), False, "")


@pytest.mark.parametrize(
    ("name", "key", "value"),
    quick(
        1,
        [
            ("settings.yaml", "settings.model.activation", "relu"),
            ("settings.yaml", "settings.seed", 7),
            ("settings.yaml", "settings.data.batch_size", 2),
            ("settings.yaml", "settings.trainer.max_epochs", 1),
            ("settings.yaml", "settings.data.path", None),
            ("result.json", "best.log_loss", 0.001),
            ("result.json", "history.val/log_loss.0", 9.0),
            ("encoder.json", "features.0.name", "colour"),
            ("encoder.json", "target.categories", ["small", "big"]),
        ],
    ),
)
def test_an_edited_file(cli, release, name, key, value):
    edit(f"run/{name}", key, value)
    assert_refused(cli, name)


@pytest.mark.exhaustive
def test_an_edited_scale(cli, release):
    edit("run/encoder.json", "features.0.scale", 100.0)
    # A released checkpoint does not record it, so only the table can tell.
    assert_refused(cli, "encoder.json", COMMANDS if release == "new" else COMMANDS[1:2])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["best.ckpt", "last.ckpt", "result.json"])
def test_a_file_from_another_run(cli, release, name):
    shutil.copy(Path("other", name), "run")
    assert_refused(cli, name)


def test_predict_needs_only_three_files_and_a_moved_table_may_be_entered(cli, release):
    edit("run/settings.yaml", "settings.data.path", "elsewhere.csv")
    for name in ("last.ckpt", "result.json", "environment.json"):
        Path("run", name).unlink()
    assert cli("predict", "run", "table.csv").out == cli("predict", "good", "table.csv").out != ""


@pytest.mark.exhaustive
def test_a_damaged_sweep(cli):
    grid = ("trainer.max_epochs=1", "optimizer.lr=0.1,0.2", "data.batch_size=60")
    assert cli("train", "-m", *grid, "hydra.sweep.dir=whole", "hydra.sweep.subdir=${hydra.job.num}").status == 0
    command = Path("whole/multirun.yaml").read_text()
    for name, text in [
        ("multirun.yaml", command[: len(command) // 2]),
        ("multirun.yaml", command[: command.index("\nseed:") + 1]),
        ("multirun.yaml", command.replace("lr=0.1,0.2", "lr=0.1,0.3")),
        ("multirun.yaml", command.replace("lr=0.1,0.2", "lr=0.1")),
        ("multirun.yaml", command.replace("batch_size=60", "batch_size=6")),
        ("1/settings.yaml", Path("whole/0/settings.yaml").read_text()),
        ("1/result.json", "{"),
    ]:
        shutil.copytree("whole", "sweep", dirs_exist_ok=True)
        Path("sweep", name).write_text(text)
        assert_refused(cli, name, ["train resume=sweep"])
