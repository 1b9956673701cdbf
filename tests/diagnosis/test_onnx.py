"""An ONNX file as a side."""

from pathlib import Path

import pytest
import torch
from torch import nn

import twinrun
from twinrun import TwinrunError

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.randn(6, 8, generator=torch.Generator().manual_seed(0))


def network(activation=nn.GELU):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.Linear(16, 16), activation(), nn.Linear(16, 3)).eval()


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.exhaustive)], ids=["traced", "dynamo"])
def exported(request):
    torch.onnx.export(network(), (X,), "model.onnx", dynamo=request.param)
    return "model.onnx"


def test_a_faithful_export_passes_on_either_side(exported):
    twinrun.assert_same(network(), exported, X)
    twinrun.assert_same(Path(exported), network(), X)


@pytest.mark.parametrize("order", [1, -1])
def test_the_module_and_the_node_at_which_they_part_are_named(exported, order):
    (cause,) = twinrun.diff(*[network(nn.SiLU), exported][::order], args=(X,)).causes
    assert (cause.confirmed, set(cause.modules)) == (True, {"3"})
    assert "the ONNX node" in cause.message
    assert any(line.where.startswith("model.onnx:") for line in cause.lines)


def test_slips_are_named(exported, cli):
    Path("damaged.onnx").write_bytes(Path(exported).read_bytes()[:100])
    with pytest.raises(TwinrunError, match="no ONNX file that can be read"):
        twinrun.assert_same(network(), "damaged.onnx", X)
    with pytest.raises(TwinrunError, match="was given 2 tensors"):
        twinrun.assert_same(torch.add, exported, X, X)
    with pytest.raises(TwinrunError, match="does not run on these arguments"):
        twinrun.assert_same(torch.sin, exported, X[:, :3])
    with pytest.raises(TwinrunError, match="no gradients"):
        twinrun.assert_same(network(), exported, X, backward=True)
    cli("diff", exported, exported).refused("needs inputs", "assert_same")
