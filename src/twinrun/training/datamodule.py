"""The LightningDataModule: which rows go into which update."""

from collections.abc import Iterator

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from twinrun.data.split import Split
from twinrun.settings import Settings

Batch = tuple[Tensor, ...]


class Rows(TensorDataset):
    def __getitems__(self, rows: list[int]) -> Batch:
        """DataLoader calls this once per batch, in place of indexing row by row and stacking."""
        index = torch.from_numpy(np.array(rows))
        return tuple(tensor.index_select(0, index) for tensor in self.tensors)


def _as_is(batch: Batch) -> Batch:
    return batch


class SplitDataModule(LightningDataModule):
    def __init__(self, split: Split, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.train_rows = Rows(torch.from_numpy(split.x_train), torch.from_numpy(split.y_train))
        self.val_rows = (torch.from_numpy(split.x_val), torch.from_numpy(split.y_val))

    def train_dataloader(self) -> "Epoch":
        return Epoch(self)

    def val_dataloader(self) -> "Validation":
        return Validation(self.val_rows)

    def one_pass(self, number: int) -> Iterator[Batch]:
        """Go over the training rows once, in this epoch's pass `number`."""
        data, shard = self.settings.data, self._shard(number)
        if data.loader == "dataloader":
            # It draws from the global generator, as a plain script's does. A private generator or
            # persistent workers would change the order.
            yield from DataLoader(
                self.train_rows,
                batch_size=data.batch_size,
                shuffle=data.shuffle and shard is None,
                sampler=shard,
                drop_last=data.drop_last,
                num_workers=data.num_workers,
                collate_fn=_as_is,  # type: ignore[arg-type]
            )
            return
        x, y = self.train_rows.tensors
        if shard is not None or data.shuffle:
            order = torch.randperm(len(x)) if shard is None else torch.tensor(list(shard))
            x, y = x[order], y[order]
        for start in range(0, data.updates_per_pass(len(x)) * data.batch_size, data.batch_size):
            yield x[start : start + data.batch_size], y[start : start + data.batch_size]

    def _shard(self, number: int) -> DistributedSampler[int] | None:
        """Return this process's rows under DDP. The sampler that Lightning injects would always shuffle."""
        if self.trainer is None or self.trainer.world_size == 1:
            return None
        data = self.settings.data
        shard = DistributedSampler[int](self.train_rows, shuffle=data.shuffle, seed=self.settings.seed)
        shard.set_epoch(self.trainer.current_epoch * data.passes_per_epoch + number)
        return shard


class Epoch:
    """All the batches between two validations. Nothing is drawn until the first one is asked for."""

    def __init__(self, module: SplitDataModule) -> None:
        self.module = module

    def __len__(self) -> int:
        return self.module.settings.updates_per_epoch(len(self.module.train_rows))

    def __iter__(self) -> Iterator[Batch]:
        for number in range(self.module.settings.data.passes_per_epoch):
            yield from self.module.one_pass(number)


class Validation:
    """All validation rows as one batch. A DataLoader, even unshuffled, would draw from the global generator."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Batch]:
        yield self.batch
