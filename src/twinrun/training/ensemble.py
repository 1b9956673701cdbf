"""The model that `twinrun tune` saves: one architecture trained with many seeds, with averaged predictions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from twinrun.common.files import from_json, read_document, to_json, write_text
from twinrun.errors import TwinrunError
from twinrun.settings import Settings, StoredSettings
from twinrun.tables.encoder import Encoder
from twinrun.training.checkpoints import read_checkpoint, write_checkpoint
from twinrun.training.components import build_network
from twinrun.training.model import InputScale

FORMAT = 2
Members = dict[int, Mapping[str, Tensor]]  # each seed's state_dict


class Ensemble(nn.Module):
    """Average its members: their outputs for regression, and their probabilities, returned as logits, for classes."""

    def __init__(self, members: Sequence[nn.Module], outputs: int) -> None:
        super().__init__()
        self.members, self.outputs = nn.ModuleList(members), outputs

    def forward(self, x: Tensor) -> Tensor:
        return _average(torch.stack([member(x).reshape(-1, self.outputs) for member in self.members]))


class StackedMLPs(nn.Module):
    """The same for members that `build_mlp` made, with one product for each layer of them all."""

    def __init__(self, members: Sequence[Any]) -> None:
        super().__init__()
        self.count = len(members)
        layers = [
            _StackedLinear(own) if isinstance(own[0], nn.Linear) else own[0] for own in zip(*members, strict=True)
        ]
        if isinstance(layers[0], InputScale):  # the first product can take its factors along
            del layers[0]
            with torch.no_grad():
                layers[0].weight.mul_(torch.stack([member[0].factors[:, None] for member in members]))
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return _average(self.layers(x.expand(self.count, -1, -1)))


class _StackedLinear(nn.Module):
    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.stack([layer.weight.T for layer in layers]))
        self.bias = nn.Parameter(torch.stack([layer.bias[None] for layer in layers]))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


def _average(outputs: Tensor) -> Tensor:
    """`outputs` is (members, rows, outputs)."""
    outputs = outputs.double()  # or the last bits would depend on a row's place among the others
    if outputs.shape[2] == 1:
        return outputs.mean(dim=0)
    return outputs.log_softmax(dim=2).logsumexp(dim=0) - math.log(outputs.shape[0])


@dataclass(frozen=True)
class StoredEnsemble:
    """The content of ensemble.json. The weights are in ensemble.ckpt."""

    settings: StoredSettings
    encoder: Encoder
    format: int = FORMAT

    @staticmethod
    def is_in(folder: Path) -> bool:
        return (folder / "ensemble.json").is_file()

    @staticmethod
    def read(folder: Path) -> "StoredEnsemble":
        return read_document(folder / "ensemble.json", StoredEnsemble, FORMAT)

    def write(self, folder: Path, members: Members) -> None:
        (folder / "ensemble.json").unlink(missing_ok=True)  # so that a crash cannot leave it beside other weights
        write_members(folder / "ensemble.ckpt", members, text := to_json(self))
        write_text(folder / "ensemble.json", text)

    def load(self, folder: Path, trust: bool) -> Members:
        path = folder / "ensemble.ckpt"
        members, origin = read_members(path, trust)
        if from_json(origin, StoredEnsemble) != self:
            raise TwinrunError(
                f"{folder / 'ensemble.json'} was edited, or is another model's: it does not fit {path.name}. "
                f"Restore it from a copy, or have both written again: twinrun tune --resume {folder}"
            )
        return members


def restore_network(
    weights: Mapping[str, Tensor], settings: Settings, seed: int, encoder: Encoder, source: Path
) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)  # a custom model may draw tensors that it does not save
        network = build_network(encoder.inputs, encoder.outputs, settings)
    try:
        network.load_state_dict(weights)
    except RuntimeError:
        raise TwinrunError(
            f"{source} does not fit the run's model. It is from another run, or the model's code has changed. "
            "Restore the right one."
        ) from None
    return network.eval()


def write_members(path: Path, members: Members, origin: str) -> None:
    """Save each seed's weights. `origin` is JSON that says what made them, for readers to check against."""
    write_checkpoint({"members": members, "origin": origin}, path)


def read_members(path: Path, trust: bool = False) -> tuple[Members, str]:
    """Return the weights by seed, and their `origin`. Both are empty for a checkpoint of another kind."""
    checkpoint = read_checkpoint(path, trust)
    return checkpoint.get("members", {}), checkpoint.get("origin", "")
