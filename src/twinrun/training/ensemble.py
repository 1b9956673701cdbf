"""The model that `twinrun tune` saves: one architecture trained with many seeds, with averaged predictions."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from twinrun.common.files import from_json, read_document, to_json, write_text
from twinrun.errors import TwinrunError
from twinrun.settings import Settings
from twinrun.tables.encoder import Encoder
from twinrun.training.checkpoints import read_checkpoint, write_checkpoint
from twinrun.training.components import build_network

FORMAT = 1
Members = dict[int, Mapping[str, Tensor]]  # each seed's state_dict


class Ensemble(nn.Module):
    """Average its members: their outputs for regression, and their probabilities, returned as logits, for classes."""

    def __init__(self, members: Iterable[nn.Module], outputs: int) -> None:
        super().__init__()
        self.members, self.outputs = nn.ModuleList(members), outputs

    def forward(self, x: Tensor) -> Tensor:
        outputs = torch.stack([member(x).reshape(len(x), self.outputs) for member in self.members])
        if self.outputs == 1:
            return outputs.mean(dim=0)
        return outputs.log_softmax(dim=2).logsumexp(dim=0) - math.log(len(outputs))


@dataclass(frozen=True)
class StoredEnsemble:
    """The content of ensemble.json. The weights are in ensemble.ckpt."""

    settings: Settings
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

    def load(self, folder: Path, trust: bool) -> Ensemble:
        path = folder / "ensemble.ckpt"
        members, origin = read_members(path, trust)
        if from_json(origin, StoredEnsemble) != self:
            raise TwinrunError(
                f"{folder / 'ensemble.json'} was edited, or is another model's: it does not fit {path.name}. "
                f"Restore it from a copy, or have both written again: twinrun tune --resume {folder}"
            )
        return self.build(members, path)

    def build(self, members: Members, source: Path) -> Ensemble:
        networks = (
            restore_network(weights, self.settings, seed, self.encoder, source) for seed, weights in members.items()
        )
        return Ensemble(networks, self.encoder.outputs).eval()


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


def write_members(path: Path, members: Mapping[int, Mapping[str, Any]], origin: str) -> None:
    """Save each seed's weights. `origin` is JSON that says what made them, for readers to check against."""
    tensors = {seed: {name: torch.as_tensor(value) for name, value in own.items()} for seed, own in members.items()}
    write_checkpoint({"members": tensors, "origin": origin}, path)


def read_members(path: Path, trust: bool = False) -> tuple[Members, str]:
    """Return the weights by seed, and their `origin`. Both are empty for a checkpoint of another kind."""
    checkpoint = read_checkpoint(path, trust)
    return checkpoint.get("members", {}), checkpoint.get("origin", "")
