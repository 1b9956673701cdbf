"""A trained model in memory: what predict, export and the estimators work with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from twinrun.errors import TwinrunError
from twinrun.settings import ModelSettings, Settings
from twinrun.tables.encoder import Encoder
from twinrun.tables.table import Column
from twinrun.training.checkpoints import read_checkpoint
from twinrun.training.consistency import open_run
from twinrun.training.ensemble import Ensemble, Members, StackedMLPs, StoredEnsemble, restore_network
from twinrun.training.trust import require_trust

_CELLS_AT_ONCE = 10_000_000  # of encoded rows
_UNITS_AT_ONCE = 500_000  # in one layer of all members, so that they stay in the cache


@dataclass(frozen=True)
class TrainedModel:
    """A search's ensemble, or a run's best weights as its only member."""

    settings: Settings
    encoder: Encoder
    members: Members
    network: nn.Module
    rows_at_once: int

    @staticmethod
    def build(settings: Settings, encoder: Encoder, members: Members, source: Path) -> "TrainedModel":
        """`source` is the file to blame if the weights do not fit."""
        networks = [restore_network(weights, settings, seed, encoder, source) for seed, weights in members.items()]
        widest = max([encoder.inputs, *(size for weight in networks[0].parameters() for size in weight.shape)])
        network = networks[0]
        if len(networks) > 1:
            is_mlp = isinstance(settings.model, ModelSettings)
            network = (StackedMLPs(networks) if is_mlp else Ensemble(networks, encoder.outputs)).eval()
        return TrainedModel(settings, encoder, members, network, max(_UNITS_AT_ONCE // widest // len(networks), 64))

    @staticmethod
    def open(path: Path, trust: bool, how: str) -> "TrainedModel":
        """`how` tells the user how to trust a folder that names custom code, as in "add --trust"."""
        if StoredEnsemble.is_in(path):
            stored = StoredEnsemble.read(path)
            require_trust(stored.settings, trust, path, how)
            return TrainedModel.build(stored.settings, stored.encoder, stored.load(path, trust), path / "ensemble.ckpt")
        if (path / "search.json").exists():
            raise TwinrunError(f"The search in {path} has no model yet. To finish it: twinrun tune --resume {path}")
        folder, settings = open_run(path, trust, how)
        encoder, state = folder.read_encoder(), read_checkpoint(folder.best, trust)["state_dict"]
        weights = {name.removeprefix("mlp."): own for name, own in state.items()}
        return TrainedModel.build(settings, encoder, {settings.seed: weights}, folder.best)

    def save(self, folder: Path) -> None:
        StoredEnsemble(self.settings, self.encoder).write(folder, self.members)

    def forward(self, x: NDArray[np.float32]) -> Tensor:
        """From encoded rows to (rows, outputs): scaled values, or logits."""
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            parts = [self.network(rows) for rows in torch.from_numpy(x).split(self.rows_at_once)]
        return torch.cat(parts).reshape(len(x), self.encoder.outputs)

    def outputs(self, columns: Sequence[Column], name: str) -> Tensor:
        """The same from columns in the encoder's order, in bounded memory. `name` is their table's, for errors."""
        step = max(1, _CELLS_AT_ONCE // self.encoder.inputs)
        starts = range(0, len(columns[0].values), step)
        blocks = ([replace(column, values=column.values[at : at + step]) for column in columns] for at in starts)
        output = torch.cat([self.forward(self.encoder.encode(block)) for block in blocks]).double()
        if not (finite := output.isfinite().all(dim=1)).all():
            row = int(finite.int().argmin()) + 1
            raise TwinrunError(f"Row {row:,} of {name} has a number too large for the model. Mend or remove it.")
        return output

    def decode(self, output: Tensor) -> NDArray[np.float64]:
        """Return values in the target's units, of shape (rows,), or each class's probability."""
        target = self.encoder.target
        return (output.softmax(dim=1) if self.encoder.classes else output[:, 0] * target.scale + target.shift).numpy()
