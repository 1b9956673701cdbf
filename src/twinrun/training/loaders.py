"""DataLoaders that draw from torch's generator exactly when a plain script does."""

import multiprocessing
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler, SequentialSampler, TensorDataset

Batch = tuple[Tensor, ...]


class BatchedTensors(TensorDataset):
    def __getitems__(self, rows: list[int]) -> Batch:
        """DataLoader calls this once per batch, in place of indexing row by row and stacking."""
        index = torch.from_numpy(np.array(rows))
        return tuple(tensor.index_select(0, index) for tensor in self.tensors)


def already_collated(batch: Any) -> Any:
    return batch


class EpochLoader(DataLoader[Batch]):
    """A DataLoader whose epoch passes over the rows `passes` times.

    It shuffles with torch's global generator, as a plain script does. It draws nothing until the first batch is asked
    for, because Lightning makes the iterator before a resumed run has restored that generator.
    """

    def __init__(self, dataset: BatchedTensors, passes: int = 1, **options: Any) -> None:
        options["collate_fn"] = already_collated
        # Unless Python forks, which it no longer does from 3.14 on, each new worker would import torch for seconds.
        options["persistent_workers"] = bool(options.get("num_workers"))
        if options["persistent_workers"]:
            multiprocessing.set_forkserver_preload(["__main__", __name__])
        super().__init__(dataset, **options)
        self.passes = passes

    def __len__(self) -> int:
        return self.passes * super().__len__()

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        for _ in range(self.passes):
            yield from self.one_pass()

    def one_pass(self) -> Iterator[Batch]:
        if self._iterator is not None:  # a new iterator would draw its workers' seed, and one that is reused does not
            torch.empty((), dtype=torch.int64).random_(generator=self.generator)
        return super().__iter__()


class SliceLoader(EpochLoader):
    """Batch by hand, as a script without a DataLoader does: shuffle with `torch.randperm`, and take slices."""

    def one_pass(self) -> Iterator[Batch]:
        assert isinstance(self.dataset, BatchedTensors)
        assert self.batch_size is not None
        x, y = self.dataset.tensors
        if not isinstance(self.sampler, SequentialSampler):
            order = list(self.sampler) if isinstance(self.sampler, DistributedSampler) else torch.randperm(len(x))
            x, y = x[order], y[order]
        for start in range(0, len(self) // self.passes * self.batch_size, self.batch_size):
            yield x[start : start + self.batch_size], y[start : start + self.batch_size]


class PassSampler(DistributedSampler[int]):
    """This process's rows under DDP, in a new order for each pass of an epoch."""

    def __init__(self, dataset: BatchedTensors, passes: int, **options: Any) -> None:
        super().__init__(dataset, **options)
        self.passes = passes

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch * self.passes)

    def __iter__(self) -> Iterator[int]:
        order = super().__iter__()
        self.epoch += 1
        return order
