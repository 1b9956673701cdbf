"""What each released version stored still opens, whole. The samples are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import ROOT, result_of
from lightning.pytorch import Trainer

import twinrun


@pytest.fixture(autouse=True, params=["v1"])
def sample(request, in_empty_folder):
    shutil.copytree(ROOT / "tests/samples" / request.param, ".", dirs_exist_ok=True)


def test_a_run_predicts():
    found = twinrun.predict("run", "table.csv")
    assert found.values[:3] == ["small", "small", "big"]
    assert found.probabilities[0] == pytest.approx([0.1429446, 0.8570554], rel=1e-5)


def test_a_checkpoint_loads_into_the_module():
    data = twinrun.TabularDataModule("table.csv", "kind")
    (probabilities,) = Trainer().predict(twinrun.TabularModule.load_from_checkpoint("run/best.ckpt"), data)
    assert probabilities[0].tolist() == pytest.approx([0.1429446, 0.8570554], rel=1e-5)


def test_a_run_resumes_with_its_history_and_optimizer(cli, train):
    before = result_of("run")["history"]["val/log_loss"]
    assert cli("train", "resume=run", "trainer.max_epochs=5").status == 0
    after = result_of("run")["history"]["val/log_loss"]
    assert after[:3] == before

    table = ("data=table", "data.path=table.csv", "data.target=kind", "data.batch_size=5", "data.test_size=0")
    model = ("model.hidden=[3]", "model.activation=leaky_relu", "optimizer.lr=0.05", "trainer.max_epochs=5")
    assert after == pytest.approx(train(*table, *model, folder="fresh")["history"]["val/log_loss"], rel=1e-4)


def test_a_run_of_version_2_predicts_and_resumes_with_its_scheduler(train):
    shutil.copytree(ROOT / "tests/samples/v2/run", "newer")
    assert twinrun.predict("newer", "table.csv").probabilities[0] == pytest.approx([0.3098464, 0.6901536], rel=1e-5)
    before = result_of("newer")["history"]
    after = train("resume=newer", "trainer.max_epochs=5", folder="newer")["history"]
    assert {tag: values[:3] for tag, values in after.items()} == before
    assert after["train/lr"] == pytest.approx([0.05, 0.05, 0.005, 0.005, 0.0005])


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_a_trace_is_a_side_of_a_diff(cli, warm, version):
    Path("faster.py").write_text(Path("script.py").read_text().replace("lr=0.1", "lr=0.2"))
    found = cli("diff", ROOT / "tests/samples" / version / "trace", "faster.py", "--json").json
    assert found["steps"] == [2, 2]
    assert [(cause["kind"], cause["step"]) for cause in found["causes"]] == [("learning_rate", 1)]
    assert "script.py:6" in found["causes"][0]["where"]


def test_a_trace_of_version_2_still_shows_its_average_of_the_weights(cli, warm):
    shutil.copytree(ROOT / "tests/samples/v2/averaged", "averaged")
    Path("other.py").write_text(Path("averaged/script.py").read_text().replace("0.25", "0.5"))
    assert cli("diff", "averaged/trace", "averaged/script.py").status == 0
    assert [c["kind"] for c in cli("diff", "averaged/trace", "other.py", "--json").json["causes"]] == ["weight_edit"]


def test_a_trace_of_version_3_holds_the_results_of_a_script_that_never_trains(cli, warm):
    shutil.copytree(ROOT / "tests/samples/v3/untrained", "untrained")
    Path("other.py").write_text(Path("untrained/script.py").read_text().replace("softmax", "log_softmax"))
    assert [cli("diff", "untrained/trace", side).status for side in ("untrained/script.py", "other.py")] == [0, 1]


def test_a_trace_of_version_4_holds_the_printed_words(cli, warm):
    shutil.copytree(ROOT / "tests/samples/v4/labelled", "labelled")
    Path("other.py").write_text(Path("labelled/script.py").read_text().replace('"small", "big"', '"big", "small"'))
    assert [cli("diff", "labelled/trace", side).status for side in ("labelled/script.py", "other.py")] == [0, 1]


def test_a_study_keeps_its_scores_and_takes_more_seeds(cli):
    scores = cli("compare", "--resume", "study", "--seeds", "4", "--json").json["arms"][1]["scores"]
    assert scores[:3] == [1.335332489013672, 2.0240819295247396, 2.3648480733235675]
    assert len(scores) == 4


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("run/encoder.json", "predict run table.csv"),
        ("run/result.json", "train resume=run"),
        ("trace/trace.json", "diff trace trace"),
        ("study/study.json", "compare --resume study"),
    ],
)
def test_a_newer_format_is_refused(cli, file, command):
    Path(file).write_text(json.dumps(json.loads(Path(file).read_text()) | {"format": 99}))
    cli(*command.split()).refused("99", "pgrade")
