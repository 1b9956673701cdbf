"""The files that two scripts wrote."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import save_file

from twinrun.stored.clocks import is_time
from twinrun.stored.written import compare_written

FOLDERS = (Path("a"), Path("b"))
WRITERS = {
    "x.pt": lambda path, values: torch.save({"scores": torch.tensor(values)}, path),
    "list.pt": lambda path, values: torch.save(values.tolist(), path),
    "x.safetensors": lambda path, values: save_file({"scores": values}, path),
    "x.npy": np.save,
    "x.npz": np.savez,
    "x.txt": np.savetxt,
    "spaces.csv": lambda path, values: np.savetxt(path, values.reshape(-1, 2), header="left right"),
    "x.csv": lambda path, values: pd.DataFrame({"name": "a, b", "score": values}).to_csv(path),
    "x.tsv": lambda path, values: pd.DataFrame(values.reshape(-1, 2)).to_csv(path, sep="\t"),
    "x.parquet": lambda path, values: pd.DataFrame({"scores": list(values.reshape(2, -1))}).to_parquet(path),
    "x.json": lambda path, values: path.write_text(json.dumps({"scores": values.tolist(), "by": str(path)})),
    "x.jsonl": lambda path, values: path.write_text("".join(f'{{"score": {value}}}\n' for value in values)),
}


@pytest.fixture(autouse=True)
def folders(in_empty_folder):
    for folder in FOLDERS:
        folder.mkdir()


def compare_texts(a, b, rounding=0.0):
    for folder, texts in zip(FOLDERS, (a, b), strict=True):
        for name, text in texts.items():
            (folder / name).write_text(text)
    return compare_written(FOLDERS, (list(a), list(b)), rounding)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.since_torch("2.6")
def test_drift_is_rounding_if_the_caller_says_so_and_one_bad_row_never_is(name):
    def verdict(other, rounding):
        WRITERS[name](Path("b", name), other)
        (pair,) = compare_written(FOLDERS, ([name], [name]), rounding).pairs
        return pair.verdict

    values = np.random.default_rng(0).normal(size=400).astype(np.float32)
    WRITERS[name](Path("a", name), values)
    drifted = values * np.float32(1.0001)
    assert verdict(values, 0) == "identical"
    assert verdict(drifted, 0) == "different"
    assert verdict(drifted, 1e-3) == "rounding"
    drifted[123] += 0.05
    assert verdict(drifted, 1e-3) == "different"


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ("0\n1\n", "0\n0\n", "Column '1' differs in 1 of 2 rows. In row 2, A has '1' and B '0'."),
        ("cat\ndog\n", "dog\ndog\n", "'cat'"),
        ("cat,dog\ncat,dog\n", "dog,cat\ndog,cat\n", "A has 'cat' and B 'dog'"),
        ("k,v\nacc,0.5\nn,99999\n", "k,v\nacc,0.5\nn,99998\n", "A has '99999'"),
        ("zip\n007\n", "zip\n7\n", "A has '007'"),
        ("p\n0.5\nnan\n", "p\n0.5\n0.5\n", "A has 'nan'"),
        ("p,q\n0.5,\n", "p,q\n0.5,nan\n", "A has ''"),
        ("p\n0.5\n", "p\n0.5\n0.5\n", "A has 1 row, and B 2."),
        ("p\n0.5\n", "p,q\n0.5,1\n", "'q' only in B"),
        ("id,duration\n1,3.5\n", "id,duration\n1,9.5\n", "Column 'duration'"),
        ("0.5\n", "", "other columns"),
    ],
)
def test_what_must_be_equal_in_a_table(a, b, message):
    (pair,) = compare_texts({"x.csv": a}, {"x.csv": b}, rounding=0.01).pairs
    assert pair.verdict == "different"
    assert message in pair.message


def test_times_logs_and_configs_do_not_count():
    def files(n):
        return {
            "history.csv": f"step,loss,seconds\n1,0.5,{n}\n",
            "train.log": f"{n}",
            "log.txt": f"{n}",
            "notes.txt": f"took {n} s",
            "elapsed.txt": f"{n}.5",
            "config.json": f'{{"ids": [{n}]}}',
            "rng_state.pth": f"{n}",
            "plot.png": f"{n}",
        }

    found = compare_texts(files(1), files(2))
    assert [(pair.verdict, pair.message) for pair in found.pairs] == [
        ("identical", "Every cell is equal. Times do not count: seconds.")
    ]
    assert (found.not_compared, found.only) == ([], ([], []))


def test_a_time_is_told_by_every_word_of_its_name():
    assert all(map(is_time, ["time", "epochTime", "eval/samples_per_second", "Elapsed (s)", "created_at"]))
    assert not any(map(is_time, ["trip_duration", "predicted_time", "eta", "loss", "step", "time_loss", ""]))


def test_files_pair_by_path_and_else_by_kind_and_order():
    np.save("a/first.npy", [1])
    np.save("b/other.npy", [2])
    Path("a/debug.csv").write_text("x\n1\n")
    for name in ("a/a.csv", "b/b.csv", "a/same.csv", "b/same.csv"):
        Path(name).write_text("y\n1\n")
    found = compare_written(
        FOLDERS, (["first.npy", "debug.csv", "a.csv", "same.csv", "deleted.csv"], ["same.csv", "b.csv", "other.npy"])
    )
    assert [(pair.paths, pair.verdict) for pair in found.pairs] == [
        (("first.npy", "other.npy"), "different"),
        (("a.csv", "b.csv"), "identical"),
        (("same.csv", "same.csv"), "identical"),
    ]
    assert found.only == (["debug.csv"], [])


def test_a_file_that_is_rewritten_within_a_tick_of_the_clock_is_read_again():
    assert compare_texts({"x.csv": "1"}, {"x.csv": "1"}).pairs[0].verdict == "identical"
    before = Path("b/x.csv").stat()
    Path("b/x.csv").write_text("2")
    os.utime("b/x.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compare_written(FOLDERS, (["x.csv"], ["x.csv"])).pairs[0].verdict == "different"


def test_a_result_that_the_other_side_replaces_with_words_differs():
    (pair,) = compare_texts({"x.txt": "1 2\n"}, {"x.txt": "no rows found\n"}).pairs
    assert (pair.verdict, pair.message) == ("different", "A's file holds a table, and B's no tensor, array or table.")


@pytest.mark.since_torch("2.6")
def test_what_cannot_be_read_is_named_and_is_no_pass():
    Path("a/x.pkl").write_bytes(pickle.dumps(1))
    Path("b/x.pkl").write_bytes(pickle.dumps(2))
    torch.save(torch.ones(1), "a/x.pt")
    Path("b/x.pt").write_bytes(Path("a/x.pt").read_bytes()[:-9])
    found = compare_written(FOLDERS, (["x.pkl", "x.pt"], ["x.pkl", "x.pt"]))
    assert found.pairs == []
    assert "does not read .pkl" in found.not_compared[0].reason
    assert "damaged" in found.not_compared[1].reason
