"""The LightningDataModule: from a table to batches."""

import os
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from twinrun.common.files import plain
from twinrun.errors import TwinrunError
from twinrun.settings import Settings
from twinrun.tables.building import read_table
from twinrun.tables.sources import STORED_FRAME, load_table
from twinrun.tables.split import Examples, Split, make_split
from twinrun.training.loaders import Batch, BatchedTensors, EpochLoader, PassSampler, SliceLoader, already_collated


class TabularDataModule(LightningDataModule):
    """Read a table, split its rows, and encode them with what the training rows show.

    Args:
        source: A file or a DataFrame. Without one it is iris, as in the post.
        target: The column to predict.
        batch_size: 32 unless given, and 5 for iris.
        seed: Decides the split. The row order comes from torch's generator.
        **settings: Any other `data.*` setting, such as `shuffle=False` or `test_size=0.2`.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | pd.DataFrame | None = None,
        target: str | int | None = None,
        batch_size: int | None = None,
        seed: int = 12345,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.frame = source if isinstance(source, pd.DataFrame) else None
        source = STORED_FRAME if isinstance(source, pd.DataFrame) else source and os.fspath(source)
        self.batch_size = batch_size = batch_size if batch_size is not None else 32 if source else 5
        self.save_hyperparameters()
        given = {"name": "table" if source else "iris", "path": source, "target": target, "batch_size": batch_size}
        self.settings = Settings.parse({"seed": seed, "data": given | settings})

    @classmethod
    def from_split(cls, settings: Settings, split: Split) -> "TabularDataModule":
        """For a table that has been read and split already."""
        arguments = plain(settings.data)
        module = cls(arguments.pop("path"), seed=settings.seed, **arguments)
        module.split = split
        return module

    def setup(self, stage: str) -> None:
        if stage == "test" and not len(self.split.test.y):
            raise TwinrunError("There are no test rows. Keep some with test_size, as in test_size=0.2.")
        self.train_set, self.val_set, self.test_set = map(_dataset, (self.split.train, self.split.val, self.split.test))

    @cached_property
    def split(self) -> Split:
        table = load_table(self.settings.data) if self.frame is None else read_table(self.frame, self.settings.data)
        return make_split(table, self.settings)

    @property
    def inputs(self) -> int:
        return self.split.encoder.inputs

    @property
    def outputs(self) -> int:
        """The number of classes, or 1 for regression."""
        return self.split.encoder.outputs

    @property
    def classes(self) -> tuple[str, ...]:
        return self.split.encoder.classes

    @property
    def class_weights(self) -> Tensor | None:
        if self.settings.data.class_weight is None:
            return None
        counts = torch.from_numpy(self.split.class_counts())
        return torch.where(counts > 0, counts.sum() / (counts.count_nonzero() * counts), 1)

    def train_dataloader(self) -> DataLoader[Batch]:
        data, sampler = self.settings.data, None
        shuffle = data.shuffle and not getattr(self.trainer, "overfit_batches", 0)
        if self.trainer and self.trainer.world_size > 1:  # the sampler that Lightning injects would always shuffle
            sampler = PassSampler(self.train_set, data.passes_per_epoch, shuffle=shuffle, seed=self.settings.seed)
        return (SliceLoader if data.loader == "slices" else EpochLoader)(
            self.train_set,
            data.passes_per_epoch,
            batch_size=self.batch_size,
            shuffle=shuffle and sampler is None,
            sampler=sampler,
            drop_last=data.drop_last,
            num_workers=data.num_workers,
        )

    def val_dataloader(self) -> DataLoader[Batch]:
        return _in_one_batch(self.val_set)

    def test_dataloader(self) -> DataLoader[Batch]:
        return _in_one_batch(self.test_set)

    def predict_dataloader(self) -> DataLoader[Batch]:
        """Every row, in the table's order."""
        split, order = self.split, np.concatenate(self.split.rows).argsort()
        x, y = (np.concatenate(parts)[order] for parts in zip(split.train, split.val, split.test, strict=True))
        return _in_one_batch(_dataset(Examples(x, y)))


def _dataset(examples: Examples) -> BatchedTensors:
    return BatchedTensors(*map(torch.from_numpy, examples))


def _in_one_batch(dataset: BatchedTensors) -> DataLoader[Batch]:
    return DataLoader(
        dataset,
        batch_size=len(dataset),
        collate_fn=already_collated,
        # Under DDP every process scores all rows. Lightning's sampler would repeat some to even out the shares.
        sampler=DistributedSampler(dataset, num_replicas=1, rank=0, shuffle=False),
        # Even unshuffled, a DataLoader draws a seed, which from the global generator would change the training order.
        generator=torch.Generator(),
    )
