"""A study's or a search's file that contradicts its folder is refused, and nothing is written."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import ROOT

import twinrun

STUDY = ("data.shuffle=false,true", "trainer.max_epochs=2")
RESUME_STUDY, RESUME_SEARCH = "compare --resume study --seeds 6", "tune --resume search --trials 3"
PREDICT = "predict search flowers.csv"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return twinrun.compare(*STUDY, seeds=3, out=tmp_path_factory.mktemp("study")).folder


@pytest.fixture(autouse=True)
def folders(in_empty_folder, study):
    shutil.copytree(study, "study")
    shutil.copytree(ROOT / "tests/samples/v1/study", "released")
    shutil.copytree(ROOT / "tests/samples/v2/search", "search")
    columns = [f"{part} {side} (cm)" for part in ("sepal", "petal") for side in ("length", "width")]
    Path("flowers.csv").write_text(",".join(columns) + "\n5.1,3.5,1.4,0.2\n")


def refused_and_untouched(cli, command, *words):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != ".lock"}

    before = files()
    cli(*command.split()).refused(*words)
    assert files() == before


@pytest.mark.parametrize(
    ("file", "key", "value", "command"),
    [
        ("study/study.json", "arms.1.settings.optimizer.lr", 0.1, RESUME_STUDY),
        ("study/study.json", "arms.1.settings.optimizer.lr", 0.1, "compare " + " ".join(STUDY) + " --out study"),
        ("study/study.json", "first_seed", 12344, RESUME_STUDY),
        ("study/study.json", "metric", "rmse", RESUME_STUDY),
        ("study/study.json", "seed_count", 0, "compare --resume study"),
        ("study/study.json", "digests", [], RESUME_STUDY),
        ("released/study.json", "first_seed", 20000, "compare --resume released"),
        ("search/search.json", "points.0", {"optimizer.lr": 0.05}, RESUME_SEARCH),
        ("search/search.json", "points.0", {}, RESUME_SEARCH),
        ("search/search.json", "points", [], RESUME_SEARCH),
        ("search/search.json", "rounds", [[0, 7]], RESUME_SEARCH),
        ("search/search.json", "rounds", [], "tune --resume search"),
        ("search/search.json", "engine", "batched", RESUME_SEARCH),
        ("search/search.json", "final_blocks", 0, "tune --resume search"),
        ("search/ensemble.json", "encoder.target.shift", 3.0, PREDICT),
        ("search/ensemble.json", "settings.model.activation", "tanh", PREDICT),
    ],
)
def test_an_edit(cli, file, key, value, command):
    node = document = json.loads(Path(file).read_text())
    *path, last = (int(part) if part.isdigit() else part for part in key.split("."))
    for part in path:
        node = node[part]
    node[last] = value
    Path(file).write_text(json.dumps(document))
    refused_and_untouched(cli, command, file)


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("study/study.json", RESUME_STUDY),
        ("study/parts/*", RESUME_STUDY),
        ("search/search.json", RESUME_SEARCH),
        ("search/trials/0/parts/*", RESUME_SEARCH),
        ("search/trials/start/*.ckpt", RESUME_SEARCH),
        ("search/ensemble.json", PREDICT),
        ("search/ensemble.ckpt", PREDICT),
    ],
)
def test_a_file_that_is_cut_short(cli, pattern, command):
    file = min(Path().glob(pattern))
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    refused_and_untouched(cli, command, str(file), "damaged")


def test_a_file_from_another_folder(cli):
    twinrun.compare("data.shuffle=true,false", STUDY[1], seeds=3, out="other")
    shutil.copytree("other/parts", "study/parts", dirs_exist_ok=True)
    refused_and_untouched(cli, RESUME_STUDY, "study.json")
    shutil.copy("search/trials/start/12345.ckpt", "search/trials/0")
    refused_and_untouched(cli, RESUME_SEARCH, "search.json")
    shutil.copy("search/trials/start/12345.ckpt", "search/ensemble.ckpt")
    refused_and_untouched(cli, PREDICT, "ensemble.ckpt")


def test_a_file_that_is_only_laid_out_anew_is_no_damage_and_a_lost_trial_runs_again(cli):
    for file in (*Path().glob("*/s*.json"), Path("search/ensemble.json")):
        file.write_text(json.dumps(json.loads(file.read_text()), indent=4, sort_keys=True), newline="\r\n")
    assert [cli(*command.split()).status for command in (PREDICT, RESUME_STUDY)] == [0, 0]
    before = json.loads(Path("search/tune.json").read_text())
    for folder in Path("search/trials").glob("[0-9]"):
        shutil.rmtree(folder)
    after = cli("tune", "--resume", "search", "--json").json
    assert (after["trials"], after["winner"]) == (2, before["winner"])
    assert after["test"] == pytest.approx(before["test"], rel=1e-4)
