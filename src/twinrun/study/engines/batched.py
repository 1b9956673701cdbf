"""Train many seeds as one stack of torch tensors: for a GPU, and for layers too wide for the kernel."""

from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from twinrun.model import ACTIVATIONS, build_update_rule
from twinrun.settings import Settings
from twinrun.study.engines.kernel import batching_of, lane_groups, start_lanes
from twinrun.study.kernel.draws import next_order
from twinrun.study.problems import Outcomes, Problems, named_weights
from twinrun.study.schedules import schedule_of
from twinrun.training.devices import choose_device


def train_seeds(
    problems: Problems, settings: Settings, stop: NDArray[np.bool_], keep_weights: bool = False
) -> Outcomes:
    device, (count, rows) = choose_device(settings.trainer), problems.train.rows.shape
    # With whole groups of lanes, no seed falls into the tail of a vectorised loop, which rounds differently.
    groups = lane_groups(-(-count // 16) * 16).clip(max=count - 1)
    shufflers, weights = zip(*(start_lanes(problems, settings, lanes) for lanes in groups), strict=True)
    best, sizes = torch.from_numpy(np.hstack(weights)).T.to(device), problems.sizes(settings)
    layers = _split_layers(best, sizes.tolist())
    optimizer = build_update_rule([tensor for layer in layers for tensor in layer], settings.update_rule, fused=True)
    activation = ACTIVATIONS[settings.mlp.activation]()
    (x, y), *held_out = (
        [torch.from_numpy(part[stack.rows[groups.ravel()]]).to(device) for part in (stack.x, stack.y)]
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
            order = torch.from_numpy(np.hstack([shuffler.order for shuffler in shufflers])).T.to(device)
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
    by_epoch = torch.stack(sums, dim=2)[:, :count].cpu().numpy()
    kept = [named_weights(flat.cpu().numpy(), sizes, settings.mlp) for flat in best[:count] if keep_weights]
    return Outcomes.of(problems, batching.updates, by_epoch, training.isfinite()[:count].cpu().numpy(), kept)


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
