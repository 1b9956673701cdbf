"""An exported model gives predict's values under onnxruntime."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

import twinrun
from twinrun.tables.encoder import ColumnEncoder, Encoder
from twinrun.tables.table import Column, Conventions
from twinrun.training.onnx_encoding import Nodes, encode

LABELS = ["New York", "Straße", "a", "A", "7", "1.5", "c++ (old)", "St. Louis", "AA", "Aa"]
CELLS = [*LABELS, " new  york.", "STRASSE", "straße", "7.0", "70", "1x5", "C++ (Old) ", "st. louis", "unseen", "", "aa"]


@settings(max_examples=25)
@given(
    numbers=st.lists(st.floats(-1e9, 1e9) | st.just(np.nan), min_size=len(CELLS), max_size=len(CELLS)),
    kind=st.sampled_from(["numeric", "date"]),
    bins=st.sampled_from([0, 4]),
    frequencies=st.sampled_from([0, 3]),
)
def test_the_encoding_is_the_encoders(numbers, kind, bins, frequencies):
    seconds = 86400 if kind == "date" else 1
    number = Column("number", kind, np.array(numbers) / seconds)
    label = Column("label", "categorical", np.arange(len(CELLS)), tuple(CELLS))
    features = (
        ColumnEncoder.fit(number, slice(None), True, bins, frequencies),
        ColumnEncoder("label", "categorical", categories=tuple(LABELS)),
    )
    op = Nodes("_")
    output = helper.make_tensor_value_info(encode(op, features, []), TensorProto.FLOAT, None)
    types = {"number": TensorProto.DOUBLE, "label": TensorProto.STRING}
    inputs = [helper.make_tensor_value_info(name, own, [None, 1]) for name, own in types.items()]
    graph = helper.make_graph(op.protos, "encoding", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(
        None, {"number": np.array(numbers)[:, None], "label": np.array(CELLS, object)[:, None]}
    )
    expected = Encoder(features, features[0], Conventions()).encode([number, label])
    np.testing.assert_allclose(found, expected, atol=2e-6)


@pytest.mark.exhaustive
def test_the_manuals_recipe_gives_predicts_values_for_every_spelling_in_the_training_file():
    folded = ["m2", "m2", "m²", "HAUPTSTRASSE", "HAUPTSTRASSE", "Hauptstraße", "Köln", "Ko\u0308ln", "ﬁne", "fine."]
    labels = np.resize([*folded, "AA", "Aa", "aa", "None", "NA", "007", "n/a", ""], 180)
    x = np.random.default_rng(0).normal(size=180)
    Path("examples").mkdir()
    pd.DataFrame({"kind": labels, "x": np.where(x > 1.5, None, x), "y": x + np.arange(180) % 18}).to_csv(
        "examples/flats.csv", index=False
    )
    run = twinrun.train("data=table", "data.path=examples/flats.csv", "data.target=y", "trainer.max_epochs=5")
    twinrun.export(run, "rents.onnx")
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)[1], names)
    np.testing.assert_allclose(names["rents"], twinrun.predict(run, "examples/flats.csv").values, atol=1e-4)


@pytest.fixture
def sales():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=200), "_0": random.lognormal(10, 1, 200)})
    frame["shop"] = random.choice(["Köln", "New York", "7"], 200)
    frame["day"] = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 20_000, 200), "h")
    frame["y"] = 1e6 + 30 * frame.x + 50 * (frame.shop == "7") + 20 * (frame.day.dt.day_of_week > 4)
    return frame


def run_onnx(path, frame):
    session, columns = onnxruntime.InferenceSession(path), {}
    for column in session.get_inputs():
        cells = frame[[column.name]]
        if column.name == "day":
            cells = (cells - pd.Timestamp(0)) / pd.Timedelta(seconds=1)
        is_text = column.type == "tensor(string)"
        columns[column.name] = cells.fillna("").to_numpy(object) if is_text else cells.to_numpy(float)
    return session.run(None, columns), session.get_modelmeta().custom_metadata_map


@pytest.mark.exhaustive
@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("command", ["train", "tune", "own"])
def test_it_gives_predicts_values_also_for_gaps_and_unseen_categories(cli, sales, own_code, command, classes):
    if classes:
        sales["y"] = pd.qcut(sales.y, 3, labels=["low", "mid", "=high"])
    shared = ("data.target=y", "trainer.max_epochs=5", "data.missing=[-999]")
    if command == "tune":
        twinrun.tune(*shared, data=sales, trials=1, threads=1, out="run")
    else:
        own = (
            ("model=custom", "model._target_=mine.gated")
            if command == "own"
            else ("model.dropout=0.1", "model.scale_inputs=true")
        )
        twinrun.train(*shared, *own, data=sales, out="run")
    outcome = cli("export", "run", "--output", "new/model.onnx", *["--trust"] * (command == "own"))
    assert (outcome.status, outcome.out, outcome.err) == (0, "", "")
    assert [path.name for path in Path("new").iterdir()] == ["model.onnx"]
    assert str(ROOT).encode() not in Path("new/model.onnx").read_bytes()

    sales.loc[0, ["x", "_0", "shop", "day"]] = None
    sales.loc[1:3, "x"], sales.loc[1:3, "shop"] = [-999, np.inf, 8], ["Paris", " new york", "7.0"]
    for rows in (sales, sales[:1]):
        expected = twinrun.predict("run", rows, trust=True)
        (prediction, *probabilities), metadata = run_onnx("new/model.onnx", rows)
        if classes:
            assert (prediction.tolist(), json.loads(metadata["classes"])) == (expected.values, list(expected.classes))
            np.testing.assert_allclose(probabilities[0], expected.probabilities, rtol=0, atol=1e-5)
        else:
            np.testing.assert_allclose(prediction, expected.values, rtol=0, atol=1e-5 * sales.y.std())


@pytest.mark.exhaustive
@pytest.mark.parametrize("branch", ["x.sum() > 0", "len(x) > 50"])
def test_a_model_that_cannot_be_traced_is_refused_and_leaves_no_file(cli, sales, monkeypatch, branch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.delitem(sys.modules, "odd", raising=False)
    Path("odd.py").write_text(
        "from torch import nn\nclass Net(nn.Linear):\n"
        "    def __init__(self, inputs, outputs): super().__init__(inputs, outputs)\n"
        f"    def forward(self, x): return super().forward(x if {branch} else -x)\n"
    )
    twinrun.train(
        "data.target=y", "trainer.max_epochs=1", "model=custom", "model._target_=odd.Net", data=sales, out="run"
    )
    cli("export", "run", "--output", "model.onnx").refused("odd.Net", "--trust")
    outcome = cli("export", "run", "--output", "model.onnx", "--trust")
    outcome.refused("cannot be exported", "twinrun predict")
    assert len(outcome.err.splitlines()) == 1
    assert not list(Path().glob("*onnx*"))


def test_it_overwrites_nothing_but_an_onnx_file(cli):
    shutil.copytree(ROOT / "tests/samples/v2/run", "run")
    cli("export", "run", "--output", "run/best.ckpt").refused(".onnx")
    cli("export", "nowhere", "--output", "model.onnx").refused("does not exist")


@pytest.mark.exhaustive
def test_the_manuals_example_needs_neither_torch_nor_twinrun(cli):
    Path("examples").symlink_to(ROOT / "examples")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL))
    train, export = (shlex.split(line)[1:] for line in blocks["bash"].splitlines())
    assert (cli(*train, "trainer.max_epochs=3").status, cli(*export).status) == (0, 0)
    code = f"import sys; sys.modules.update(torch=None, twinrun=None)\n{blocks['python']}print(rents.tolist())"
    rents = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    np.testing.assert_allclose(rents, twinrun.predict("outputs/flats", "examples/flats.csv").values, rtol=1e-6)
