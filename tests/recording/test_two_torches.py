"""One script under two versions of torch. `make test-torch` names the second interpreter."""

import os
import sys
from pathlib import Path

import pytest

OTHER = os.environ.get("TWINRUN_OTHER_PYTHON")
pytestmark = pytest.mark.skipif(not OTHER, reason="needs a second torch, as in make test-torch")
# It has no dropout, as two builds of torch may draw other masks from one seed.
SCRIPT = f"""import sys, torch
from torch import nn
torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(32, 5, 8), torch.randint(3, [32]))
layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, activation="gelu", batch_first=True)
model = nn.Sequential(layer, nn.Flatten(), nn.Linear(40, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
smoothing = 0.1 if sys.argv[1:] and sys.executable == {OTHER!r} else 0.0
for x, y in torch.utils.data.DataLoader(data, 8, shuffle=True):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), y, label_smoothing=smoothing).backward()
    optimizer.step()
"""


def diff(cli, arguments):
    Path("train.py").write_text(SCRIPT)
    return cli("diff", f"{sys.executable} {arguments}", f"{OTHER} {arguments}", "--json").json


def test_an_upgrade_that_changes_nothing_is_cleared(cli):
    found = diff(cli, "train.py")
    assert found["verdict"] in ("identical", "rounding"), found
    assert "torch" in found["versions"] and not any("precision" in name for name in found["versions"])
    assert not any("could not see" in note for note in found["notes"])


def test_one_that_changes_a_value_is_traced_to_its_line(cli):
    (cause,) = diff(cli, "train.py smooth")["causes"]
    assert (cause["kind"], cause["where"][0], cause["confirmed"]) == ("loss_function", "train.py:11", True), cause
