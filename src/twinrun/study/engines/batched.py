"""Train many seeds as one stack of torch tensors: for a GPU, and for layers too wide for the kernel."""

from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from twinrun.model import ACTIVATIONS, build_optimizer
from twinrun.settings import Settings
from twinrun.study.engines.kernel import lane_groups, schedule_of, start_lanes
from twinrun.study.kernel.draws import next_order
from twinrun.study.problems import Curves, Problems
from twinrun.training.devices import choose_device


def train_seeds(problems: Problems, settings: Settings, stop: NDArray[np.bool_]) -> Curves:
    device, (count, rows) = choose_device(settings.trainer), problems.y_train.shape
    # With whole groups of lanes, no seed falls into the tail of a vectorised loop, which rounds differently.
    groups = lane_groups(-(-count // 16) * 16).clip(max=count - 1)
    shufflers, weights = zip(*(start_lanes(problems, settings, lanes) for lanes in groups), strict=True)
    layers = _split_layers(torch.from_numpy(np.hstack(weights)).T.to(device), problems.sizes(settings).tolist())
    optimizer = build_optimizer([tensor for layer in layers for tensor in layer], settings.optimizer, fused=True)
    activation = ACTIVATIONS[settings.model.activation]()
    x, y, x_val, y_val = (
        torch.from_numpy(part[groups.ravel()]).to(device)
        for part in (problems.x_train, problems.y_train, problems.x_val, problems.y_val)
    )

    def predict(values: Tensor) -> Tensor:
        for depth, (weight, bias) in enumerate(layers):
            values = torch.baddbmm(bias, activation(values) if depth else values, weight)
        return values  # (seeds, rows, outputs)

    schedule, seeds = schedule_of(settings, rows), torch.arange(len(x), device=device)[:, None]
    training = torch.zeros(len(x), device=device)
    losses, correct = [], []
    for update in range(schedule.updates):
        begin = update % schedule.updates_per_pass * schedule.batch_size
        if begin == 0:
            for shuffler in shufflers:
                next_order(shuffler)
            order = torch.from_numpy(np.hstack([shuffler.order for shuffler in shufflers])).T.to(device)
            inputs, targets = x[seeds, order], y[seeds, order]
        batch = slice(begin, begin + schedule.batch_size)
        loss = _losses(predict(inputs[:, batch]), targets[:, batch]).mean(dim=1)
        optimizer.zero_grad()
        loss.sum().backward()  # the seeds share no weight, so each gets its own gradient
        optimizer.step()
        training += loss.detach()
        if (update + 1) % schedule.updates_per_epoch == 0 or update + 1 == schedule.updates or stop[0]:
            with torch.no_grad():
                output = predict(x_val)
                losses.append(_losses(output, y_val).sum(dim=1))
                correct.append((output.argmax(dim=2) == y_val).sum(dim=1))
        if stop[0]:
            break
    sums = [torch.stack(part, dim=1)[:count].cpu().numpy() for part in (losses, correct)]
    return Curves.of(problems, sums[0], sums[1], training.isfinite()[:count].cpu().numpy())


def _split_layers(flat: Tensor, sizes: list[int]) -> list[tuple[Tensor, Tensor]]:
    """Return each layer's (seeds, fan_in, fan_out) weights and (seeds, 1, fan_out) biases."""
    layers = []
    blocks = flat.split([(fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes)], dim=1)
    for block, fan_out in zip(blocks, sizes[1:], strict=True):
        matrix = block.reshape(len(flat), -1, fan_out)
        weight, bias = (part.clone(memory_format=torch.contiguous_format) for part in (matrix[:, :-1], matrix[:, -1:]))
        layers.append((weight.requires_grad_(), bias.requires_grad_()))
    return layers


def _losses(output: Tensor, targets: Tensor) -> Tensor:
    if output.shape[2] == 1:
        return functional.mse_loss(output[:, :, 0], targets, reduction="none")
    return functional.cross_entropy(output.flatten(0, 1), targets.flatten().long(), reduction="none").view_as(targets)
