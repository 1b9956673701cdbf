"""Other ways to train many seeds of a regression. They get their splits and shuffles the cheapest way, not torch's."""

from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional

from twinrun.kernel.problems import stack_problems
from twinrun.settings import Settings
from twinrun.tables.split import make_split
from twinrun.tables.table import Table
from twinrun.training.model import build_mlp


def plain_loop(table: Table, settings: Settings, seeds: int) -> None:
    for seed in range(seeds):
        split = make_split(table, settings.changed({"seed": seed}))
        x, y, x_val, y_val = map(torch.from_numpy, (*split.train, *split.val))
        model = build_mlp(x.shape[1], 1, settings.model)
        optimizer = torch.optim.Adam(model.parameters(), settings.optimizer.lr)
        for _ in range(settings.trainer.max_epochs):
            for rows in torch.randperm(len(x)).split(settings.data.batch_size):
                optimizer.zero_grad()
                functional.mse_loss(model(x[rows]), y[rows]).backward()
                optimizer.step()
            functional.mse_loss(model(x_val), y_val).item()


def torch_vmap(table: Table, settings: Settings, seeds: int) -> None:
    x, y, x_val, y_val = map(torch.from_numpy, _stacked(table, settings, seeds))
    models = [build_mlp(x.shape[2], 1, settings.model) for _ in range(seeds)]
    weights, _ = torch.func.stack_module_state(models)
    optimizer = torch.optim.Adam(weights.values(), settings.optimizer.lr, fused=True)

    @torch.func.vmap
    def losses(own: dict[str, torch.Tensor], inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return (torch.func.functional_call(models[0], own, inputs)[:, 0] - targets).square().mean()

    each = torch.arange(seeds)[:, None]
    for _ in range(settings.trainer.max_epochs):
        for rows in torch.rand(y.shape).argsort(dim=1).split(settings.data.batch_size, dim=1):
            optimizer.zero_grad()
            losses(weights, x[each, rows], y[each, rows]).sum().backward()
            optimizer.step()
        with torch.no_grad():
            losses(weights, x_val, y_val)


class Jax:
    """vmap and scan under jit. It drops a short last batch, which only helps it."""

    def __init__(self, settings: Settings) -> None:
        import jax
        import jax.numpy as jnp

        slope, size = 0.01 * (settings.model.activation == "leaky_relu"), settings.data.batch_size

        def loss(layers, x, y):
            for depth, (weight, bias) in enumerate(layers):
                x = (jax.nn.leaky_relu(x, slope) if depth else x) @ weight + bias
            return jnp.mean((x[:, 0] - y) ** 2)

        def update(state, batch):
            layers, means, squares, step = state
            gradients = jax.grad(loss)(layers, *batch)
            means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
            squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
            rate = settings.optimizer.lr * jnp.sqrt(1 - 0.999**step) / (1 - 0.9**step)
            layers = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), layers, means, squares)
            return (layers, means, squares, step + 1), None

        def run(seed, x, y, x_val, y_val):
            def epoch(state, key):
                rows = jax.random.permutation(key, len(x))[: len(x) // size * size].reshape(-1, size)
                state, _ = jax.lax.scan(update, state, (x[rows], y[rows]))
                return state, loss(state[0], x_val, y_val)

            key = jax.random.key(seed)
            layers = [
                tuple(
                    jax.random.uniform(key, shape, minval=-1) / np.sqrt(fan_in)
                    for shape in ((fan_in, fan_out), (fan_out,))
                )
                for fan_in, fan_out in pairwise([x.shape[1], *settings.model.hidden, 1])
            ]
            zeros = jax.tree.map(jnp.zeros_like, layers)
            return jax.lax.scan(epoch, (layers, zeros, zeros, 1.0), jax.random.split(key, settings.trainer.max_epochs))[
                1
            ]

        self.run = jax.jit(jax.vmap(run))

    def __call__(self, table: Table, settings: Settings, seeds: int) -> None:
        self.run(np.arange(seeds), *_stacked(table, settings, seeds)).block_until_ready()


def _stacked(table: Table, settings: Settings, seeds: int) -> list[np.ndarray]:
    (data,) = stack_problems(table, settings.data, range(seeds))
    return [part[stack.rows] for stack in (data.train, data.val) for part in (stack.x, stack.y)]
