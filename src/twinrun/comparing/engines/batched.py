"""Train many seeds as one stack of torch tensors: for a GPU, and for layers too wide for the kernel."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from twinrun.comparing.engines.kernel import batching_of, lane_groups, start_lanes
from twinrun.comparing.memory import GROUP, seed_bytes, seeds_at_once
from twinrun.kernel.draws import next_order
from twinrun.kernel.problems import Floats, Outcomes, Problems, named_weights
from twinrun.kernel.schedules import schedule_of
from twinrun.kernel.vectors import LANES
from twinrun.settings import Settings
from twinrun.tables.sizes import count_weights
from twinrun.training.devices import choose_device
from twinrun.training.model import ACTIVATIONS, build_update_rule

_GPU = threading.Lock()


def train_seeds(
    problems: Problems, settings: Settings, stop: NDArray[np.bool_], keep_weights: bool = False
) -> Outcomes:
    device, (count, rows) = choose_device(settings.trainer), problems.train.rows.shape
    sizes, held_out = problems.sizes(settings), problems.val.length + problems.test.length
    each = seed_bytes(sizes.tolist(), settings.data.batch_size, rows, held_out)
    parts = []
    with sole_use_of_gpu() if device == "cuda" else nullcontext() as free:
        size = seeds_at_once(each, free)
        # The tail of a CPU's vectorised loop rounds differently. In whole groups, or alone, a seed rounds the same
        # whatever its place.
        padded = -(-count // GROUP) * GROUP if device == "cpu" and size > 1 else count
        for first in range(0, padded, size):
            stacked = np.arange(first, min(first + size, padded)).clip(max=count - 1)
            parts.append(_train_stack(problems, settings, stacked, device, stop, keep_weights))
            if stop[0]:
                raise CancelledError
    sums, finite, best = (np.concatenate(part)[:count] for part in zip(*parts, strict=True))
    kept = [named_weights(flat, sizes, settings.mlp) for flat in best if keep_weights]
    return Outcomes.of(problems, settings.updates(rows), sums.swapaxes(0, 1), finite, kept)


@contextmanager
def sole_use_of_gpu() -> Iterator[int]:
    """Lock the GPU against other threads, make it deterministic as `twinrun train` does, and yield its free bytes."""
    with _GPU:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS is not deterministic without it
        matmul = torch.backends.cuda.matmul
        flag, exact = ("fp32_precision", "ieee") if hasattr(matmul, "fp32_precision") else ("allow_tf32", False)
        precision = getattr(matmul, flag)
        deterministic = torch.are_deterministic_algorithms_enabled()
        warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
        try:
            setattr(matmul, flag, exact)  # not TF32, whose ten bits would part the scores from the CPU's
            torch.use_deterministic_algorithms(True)
            torch.cuda.empty_cache()
            yield torch.cuda.mem_get_info()[0]
        finally:
            setattr(matmul, flag, precision)
            torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)


def _train_stack(
    problems: Problems,
    settings: Settings,
    stacked: NDArray[np.intp],
    device: str,
    stop: NDArray[np.bool_],
    keep_weights: bool,
) -> tuple[Floats, NDArray[np.bool_], Floats]:
    """Return, by seed: its (4, epochs) sums for `Outcomes`, whether its training loss was finite, and its weights."""
    sizes, rows, shufflers = problems.sizes(settings).tolist(), problems.train.length, []
    best = torch.empty(len(stacked), count_weights(sizes), device=device)
    places = np.indices((rows, LANES), np.uint32)[0]
    for lanes, own in zip(lane_groups(len(stacked)), best.split(LANES), strict=True):
        drawn = np.empty(own.T.shape, np.float32)
        shufflers.append(start_lanes(problems, settings, stacked[lanes], places, drawn))
        own.copy_(torch.from_numpy(drawn).T)
    layers = _split_layers(best, sizes)
    optimizer = build_update_rule([tensor for layer in layers for tensor in layer], settings.update_rule, fused=True)
    activation = ACTIVATIONS[settings.mlp.activation]()
    (x, y), *held_out = (
        [torch.from_numpy(part[stack.rows[stacked]]).to(device) for part in (stack.x, stack.y)]
        for stack in (problems.train, problems.val, problems.test)
    )

    def predict(values: Tensor) -> Tensor:
        for depth, (weight, bias) in enumerate(layers):
            values = torch.baddbmm(bias, activation(values) if depth else values, weight)
        return values  # (seeds, rows, outputs)

    batching, seeds = batching_of(settings, rows), torch.arange(len(x), device=device)[:, None]
    rates = schedule_of(settings, settings.trainer.max_epochs).rates
    training, lowest = torch.zeros(len(x), device=device), torch.full((len(x),), torch.inf, device=device)
    sums: list[Tensor] = []
    for update in range(batching.updates):
        begin = update % batching.updates_per_pass * batching.batch_size
        if begin == 0:
            for shuffler in shufflers:
                next_order(shuffler)
            order = torch.from_numpy(np.hstack([shuffler.order for shuffler in shufflers], dtype=np.int64))
            order = order.T[: len(x)].to(device)
            inputs, targets = x[seeds, order], y[seeds, order]
        batch = slice(begin, begin + batching.batch_size)
        loss = _losses(predict(inputs[:, batch]), targets[:, batch]).mean(dim=1)
        optimizer.zero_grad()
        loss.sum().backward()  # the seeds share no weight, so each gets its own gradient
        optimizer.param_groups[0]["lr"] = float(rates[len(sums)])
        optimizer.step()
        training += loss.detach()
        if (update + 1) % batching.updates_per_epoch == 0 or update + 1 == batching.updates or stop[0]:
            with torch.no_grad():
                sums.append(torch.cat([_loss_and_hits(predict(own_x), own_y) for own_x, own_y in held_out]))
                if keep_weights:
                    now = torch.cat([tensor.flatten(1) for layer in layers for tensor in layer], dim=1)
                    best, lowest = now.where((sums[-1][0] < lowest)[:, None], best), lowest.minimum(sums[-1][0])
        if stop[0]:
            break
    by_epoch, best = torch.stack(sums, dim=2).transpose(0, 1), best if keep_weights else best.new_empty(len(x), 0)
    return by_epoch.cpu().numpy(), training.isfinite().cpu().numpy(), best.cpu().numpy()


def _split_layers(flat: Tensor, sizes: list[int]) -> list[tuple[Tensor, Tensor]]:
    """Return each layer's (seeds, fan_in, fan_out) weights and (seeds, 1, fan_out) biases."""
    layers = []
    blocks = flat.split([(fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes)], dim=1)
    for block, fan_out in zip(blocks, sizes[1:], strict=True):
        matrix = block.reshape(len(flat), -1, fan_out)
        weight, bias = (part.clone(memory_format=torch.contiguous_format) for part in (matrix[:, :-1], matrix[:, -1:]))
        layers.append((weight.requires_grad_(), bias.requires_grad_()))
    return layers


def _loss_and_hits(output: Tensor, targets: Tensor) -> Tensor:
    return torch.stack([_losses(output, targets).sum(dim=1), (output.argmax(dim=2) == targets).sum(dim=1)])


def _losses(output: Tensor, targets: Tensor) -> Tensor:
    if output.shape[2] == 1:
        return functional.mse_loss(output[:, :, 0], targets, reduction="none")
    return functional.cross_entropy(output.flatten(0, 1), targets.flatten().long(), reduction="none").view_as(targets)
