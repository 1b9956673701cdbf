"""Two checkpoints, as real libraries write them."""

import argparse
import json
import os
from collections import defaultdict
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from safetensors.torch import save_file, save_model
from torch import nn

from twinrun.errors import TwinrunError
from twinrun.stored.checkpoint import Checkpoint
from twinrun.stored.report import describe_stored
from twinrun.stored.tensors import compare_tensors

pytestmark = pytest.mark.since_torch("2.6")


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 2))


def weights(prefix="", seed=0):
    return {prefix + name: value for name, value in network(seed).state_dict().items()}


@pytest.fixture
def diff_of(diff):
    def run(a, b):
        torch.save(a, "a.pt")
        torch.save(b, "b.pt")
        return diff("a.pt", "b.pt")

    return run


def test_every_format_holds_the_same_weights(diff):
    torch.save(weights(), "a.pt")
    save_file(weights(), "b.safetensors")
    np.savez_compressed("b.npz", **{name: value.numpy().astype(">f4") for name, value in weights().items()})
    torch.save(weights(), "old.pth.tar", _use_new_zipfile_serialization=False)
    torch.save(network(), "whole")
    for other in ("b.safetensors", "b.npz", "old.pth.tar", "whole"):
        found = diff("a.pt", other)
        assert (found.verdict, found.tensors, found.next_step) == ("identical", [], None)
        assert found.summary == ["Every value is equal in the 10 tensors that both have."]


def test_the_answer_lists_the_largest_gap_first_and_then_what_one_side_lacks(diff_of):
    b = weights("module._orig_mod.")
    b["module._orig_mod.1.weight"][3] = 2
    b["module._orig_mod.0.weight"][0, 0] += 1e-3
    b["extra"] = torch.tensor([torch.nan])
    found = diff_of(weights(), b)
    saved = json.loads(Path(found.folder, "diff.json").read_text())
    assert [own["names"][0] for own in saved["tensors"]] == ["1.weight", "0.weight", None]
    first = saved["tensors"][0]
    assert (first["shapes"], first["max_abs"], first["max_rel"]) == ([[8], [8]], 1, 0.5)
    assert (saved["verdict"], saved["non_finite_tensors"]) == ("different", [[], ["extra"]])
    assert "Only B has 1 tensor: extra. B holds NaN" in " ".join(describe_stored(found).split())


@settings(max_examples=15)
@given(st.permutations(range(10)), st.booleans(), st.sampled_from([torch.float32, torch.bfloat16]))
def test_names_order_and_layout_do_not_matter(order, transposed, dtype):
    values = [value.t() if transposed else value for value in weights().values()]
    torch.save(weights(), "a.pt")
    torch.save({f"t{index}": values[index].to(dtype) for index in order}, "b.pt")
    found = compare_tensors(Checkpoint([Path("a.pt")]), Checkpoint([Path("b.pt")]))
    assert found.verdict == ("identical" if dtype == torch.float32 else "rounding")


def test_a_renamed_layer_that_was_trained_further_is_paired(diff_of):
    b = weights()
    b["kernel"] = b.pop("2.weight") + 1e-3
    assert [own.names for own in diff_of(weights(), b).tensors] == [("2.weight", "kernel")]


@pytest.mark.parametrize("prefix", ["", "module.", "state_dict.net."])
def test_swapped_layers_are_no_renaming(diff_of, prefix):
    b = weights(prefix)
    b[f"{prefix}2.weight"], b[f"{prefix}3.weight"] = b[f"{prefix}3.weight"], b[f"{prefix}2.weight"]
    assert sorted(own.name for own in diff_of(weights(), b).tensors) == ["2.weight", "3.weight"]


def test_a_square_matrix_may_be_transposed_only_with_the_rest(diff_of):
    assert diff_of(weights(), {name: value.t() for name, value in weights().items()}).verdict == "identical"
    found = diff_of(weights(), weights() | {"2.weight": weights()["2.weight"].T})
    assert found.verdict == "different"
    assert "B holds the transpose of A's 2.weight" in found.summary[1]


def test_of_a_model_and_its_average_the_equal_one_is_paired(diff_of):
    found = diff_of({"model": weights(seed=1), "ema": weights()}, weights())
    assert all(own.names[1] is None for own in found.tensors)
    assert "model.0.weight" in [own.name for own in found.tensors]


def test_a_cast_is_named(diff_of):
    found = diff_of(weights(), network().bfloat16().state_dict())
    assert found.verdict == "rounding"
    assert found.summary[-1] == "Where they differ, B is exactly A cast to bfloat16."


def test_a_tied_weight_may_be_left_out_but_no_other(diff):
    model = network()
    model[3].weight = model[2].weight
    torch.save(model.state_dict(), "tied.pt")
    save_model(model, "b.safetensors")
    assert diff("tied.pt", "b.safetensors").verdict == "identical"
    torch.save(weights(), "untied.pt")
    assert [own.names for own in diff("untied.pt", "b.safetensors").tensors] == [("3.weight", None)]


def test_the_optimizers_state_is_compared_and_folded(diff_of):
    def checkpoint(beta):
        model = network()
        optimizer = torch.optim.Adam(model.parameters(), lr=0, betas=(beta, 0.99))
        model(torch.ones(4)).sum().backward()
        optimizer.step()
        return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}

    found = diff_of(checkpoint(0.9), checkpoint(0.8))
    assert found.settings == {"optimizer.param_groups.0.betas": ([0.9, 0.99], [0.8, 0.99])}
    assert "optimizer.state.*.exp_avg 10 " in " ".join(describe_stored(found).split())


def test_plain_values_are_read_from_any_class_and_leave_the_verdict_alone(diff_of):
    def checkpoint(n):
        return {
            "weights": weights(),
            "arguments": argparse.Namespace(depth=n, data=Path(f"/data/{n}"), api_key=f"swordfish{n}"),
            "config": OmegaConf.create({"optimizer": {"lr": n / 10}}),
            "history": defaultdict(list, loss=[n]),
            "best": np.float64(n),
            "mean": np.arange(6.0).reshape(2, 3).T,
            "activation": [nn.ReLU, nn.Tanh][n],
        }

    found = diff_of(checkpoint(0), checkpoint(1))
    assert found.verdict == "identical"
    assert "11 tensors" in found.summary[0]
    assert found.settings.pop("arguments.api_key")[0].startswith("<hidden")
    assert found.settings == {
        "arguments.depth": (0, 1),
        "arguments.data": ("/data/0", "/data/1"),
        "config.optimizer.lr": (0.0, 0.1),
        "history.loss": ([0], [1]),
        "best": (0.0, 1.0),
        "activation": ("torch.nn.modules.activation.ReLU", "torch.nn.modules.activation.Tanh"),
    }
    assert not any("swordfish" in path.read_text() for path in Path(found.folder).iterdir())


def test_long_settings_are_shown_where_they_differ(diff_of):
    a, b = ({"w": torch.ones(1), "path": "/some" * 30 + end} for end in ("/first", "/second"))
    assert "...some/some/first ...some/some/second" in " ".join(describe_stored(diff_of(a, b)).split())


def test_an_old_file_is_not_read_anew_for_each_tensor(diff, monkeypatch):
    torch.save(weights(), "a.pt", _use_new_zipfile_serialization=False)
    load = Mock(wraps=torch.load)
    monkeypatch.setattr("torch.load", load)
    monkeypatch.setattr("twinrun.stored.checkpoint._MOST_MAPPED", 1)
    assert diff("a.pt", "a.pt").verdict == "identical"
    assert load.call_count == 4  # on each side, once for the names and once for the values


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_files_code_is_never_run(diff, diff_of):
    hook = Calls(exec, "open('ran', 'w')")
    assert diff_of({"w": torch.ones(2), "hook": hook}, {"w": torch.ones(2)}).verdict == "identical"
    torch.save({"w": torch.ones(2), "hook": Calls(os.mkdir, "ran")}, "blocked.pt")
    torch.save(hook, "old.pt", _use_new_zipfile_serialization=False)
    np.save("objects.npy", np.array([hook]))
    for name in ("blocked.pt", "old.pt", "objects.npy"):
        with pytest.raises(TwinrunError, match="twinrun runs none"):
            diff(name, "b.pt")
    assert not Path("ran").exists()
    assert not [own for own in torch.serialization.get_safe_globals() if "StandIn" in str(own)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda n: torch.tensor([1j * n]),
        lambda n: torch.tensor([n], dtype=torch.uint32),
        lambda n: torch.tensor(n == 1),
        lambda n: (torch.eye(3) * n).to_sparse_csr(),
        lambda n: torch.quantize_per_tensor(torch.ones(2) * n, 0.5, 0, torch.qint8),
        lambda n: np.array(["cat", "dog" * n]),
        lambda n: np.array([n], dtype=np.float32),
        lambda n: torch.zeros(0, n),
        lambda n: {1: torch.tensor(n), "1": torch.tensor(0)},
    ],
)
def test_every_kind_of_tensor_is_compared(diff_of, make):
    assert diff_of(make(1), make(1)).verdict == "identical"
    assert diff_of(make(1), make(2)).verdict == "different"


def test_a_folder_of_shards_is_one_checkpoint(diff, monkeypatch):
    monkeypatch.setattr("twinrun.stored.checkpoint._MOST_MAPPED", 100)
    Path("a").mkdir()
    Path("b").mkdir()
    shards = {name: f"model-0000{1 + index % 2}-of-00002.safetensors" for index, name in enumerate(weights())}
    for shard in set(shards.values()):
        save_file({name: value for name, value in weights().items() if shards[name] == shard}, f"a/{shard}")
    Path("a/model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    torch.save(weights(), "b/pytorch_model.bin")
    for side, epsilon in (("a", 1e-5), ("b", 1e-6)):
        Path(side, "config.json").write_text(json.dumps({"eps": epsilon}))
        torch.save({"state": {0: {"exp_avg": torch.tensor([epsilon])}}}, f"{side}/optimizer.pt")
    found = diff("a", "b")
    assert [own.name for own in found.tensors] == ["optimizer.state.0.exp_avg"]
    assert found.settings == {"eps": (1e-5, 1e-6)}
    assert diff("a/model.safetensors.index.json", "b/pytorch_model.bin").verdict == "identical"
    Path("a/model-00002-of-00002.safetensors").unlink()
    with pytest.raises(TwinrunError, match=r"00002\.safetensors, which is missing"):
        diff("a", "b")


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors", "a.npy", "a.npz"])
@pytest.mark.parametrize("kept", [0, 20, -9])
def test_a_file_that_is_cut_short_is_refused(diff, name, kept):
    torch.save(weights(), "a.pt")
    save_file(weights(), "a.safetensors")
    np.save("a.npy", np.ones(9))
    np.savez("a.npz", np.ones(9))
    Path(name).write_bytes(Path(name).read_bytes()[:kept])
    with pytest.raises(TwinrunError, match=f"{name} is damaged"):
        diff(name, name)
    assert not Path("outputs").exists()


def test_files_without_values_are_no_all_clear(diff_of):
    with pytest.raises(TwinrunError, match="only plain values"):
        diff_of({"epoch": 1}, {"epoch": 1})
    with pytest.raises(TwinrunError, match="meta device"):
        diff_of(network().to("meta").state_dict(), weights())


def test_nothing_is_overwritten(diff):
    torch.save(weights(), "a.pt")
    Path("report.html").write_text("mine")
    with pytest.raises(TwinrunError, match=r"already holds report\.html"):
        diff("a.pt", "a.pt", out=".")
    assert Path("report.html").read_text() == "mine"
