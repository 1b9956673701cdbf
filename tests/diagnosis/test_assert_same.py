import copy
import random
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn

import twinrun


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def complaint(*arguments, **options):
    with pytest.raises(AssertionError) as failure:
        twinrun.assert_same(*arguments, **options)
    return failure.value.args[0]


def first_line(message, side="B"):
    return re.search(rf"^ +{side} +\S+:\d+ +(.*)$", message, re.MULTILINE)[1]


def by_hand(norm, eps=1e-5, correction=0):
    def normalise(x):
        centred = x - x.mean(-1, keepdim=True)
        variance = centred.square().sum(-1, keepdim=True) / (x.shape[-1] - correction)
        return centred / (variance + eps).sqrt() * norm.weight + norm.bias

    return normalise


@pytest.mark.parametrize("backward", [False, True])
def test_a_faithful_port_passes_and_a_faulty_one_does_not(backward):
    norm, x = nn.LayerNorm(8), torch.randn(4, 8)
    twinrun.assert_same(norm, by_hand(norm), x, backward=backward)
    message = complaint(norm, by_hand(norm, correction=1), x, backward=backward)
    assert "variance = " in message
    assert "Confirmed" in message


def test_the_operation_and_its_arguments_are_named():
    first = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 2))
    second = copy.deepcopy(first)
    second[1] = nn.GELU("tanh")
    message = " ".join(complaint(first, second, torch.randn(16, 8)).split())
    assert "Where A has gelu(approximate='none'), B has gelu(approximate='tanh') (in 1)" in message


def test_a_constant_counts_although_its_effect_is_as_small_as_rounding():
    assert "eps=1e-06" in complaint(nn.LayerNorm(8), nn.LayerNorm(8, eps=1e-6), torch.randn(4, 8))


def test_a_narrower_type_is_no_rounding():
    def in_single(x):
        return x.float().square().mean()

    def in_half(x):
        return x.square().mean().float()

    assert "[dtype]" in complaint(in_single, in_half, torch.randn(64).bfloat16())


def test_a_mean_near_zero_is_judged_by_what_it_is_the_mean_of():
    x = torch.randn(1000)
    twinrun.assert_same(lambda x: (x - x.mean()).mean(), lambda x: (x / 3 * 3 - x.mean()).mean(), x)


def test_only_backward_shows_a_detached_term():
    def whole(x):
        return x.sin() + x.square()

    def cut(x):
        square = x.square().detach()
        return x.sin() + square

    twinrun.assert_same(whole, cut, x := torch.randn(5))
    assert first_line(complaint(whole, cut, x, backward=True)) == "square = x.square().detach()"


def test_only_backward_shows_a_wrong_backward_function():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(context, gradient):
            return gradient * 2 * context.saved_tensors[0] ** 2

    twinrun.assert_same(lambda x: x**3, Cube.apply, x := torch.randn(5))
    assert first_line(complaint(lambda x: x**3, Cube.apply, x, backward=True)).startswith("return gradient * 2")


def test_results_count_in_their_order_shape_and_number():
    x = torch.randn(3, 3)
    assert "differ" in complaint(lambda x: x + 1, lambda x: (x + 1).T, x)
    assert "shape [9] in B, and a tensor of shape [3, 3] in A" in complaint(torch.sin, lambda x: x.sin().flatten(), x)
    assert "differ" in complaint(lambda x: {"a": x, "b": 1.0}, lambda x: {"a": x, "b": 2.0}, x)
    twinrun.assert_same(lambda x, by: (x * by).numpy(), lambda x, by: [by * x], x, by=2)


def test_what_cannot_be_compared_is_refused():
    with pytest.raises(twinrun.TwinrunError, match="assert_close"):
        twinrun.assert_same(torch.ones(1), torch.ones(1))
    with pytest.raises(twinrun.TwinrunError, match="nothing to compare"):
        twinrun.assert_same(print, print)


@pytest.mark.parametrize("backward", [False, True])
def test_nothing_is_left_changed(backward):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
    model(x := torch.randn(8, 4)).sum().backward()
    own = torch.Generator().manual_seed(0)

    def meddle(x):
        output = model(x.mul_(2)) + torch.rand(4, generator=own) + random.random() + np.random.rand()
        output.sum().backward(retain_graph=True)
        model.eval()[0].weight.data.add_(0)
        model[0].bias.data.add_(1)
        return output

    def state():
        tensors = [x, *model.state_dict().values(), *(weight.grad for weight in model.parameters())]
        streams = [
            torch.get_rng_state().tolist(),
            own.get_state().tolist(),
            random.getstate(),
            repr(np.random.get_state()),
        ]
        return [tensor.tolist() for tensor in tensors], [part.training for part in model.modules()], streams

    before = state()
    twinrun.assert_same(meddle, meddle, x, backward=backward)
    assert "differ" in complaint(meddle, lambda x: 2 * meddle(x), x, backward=backward)
    assert state() == before


LAYERS = {
    "tanh": (torch.tanh, lambda x: 2 * torch.sigmoid(2 * x) - 1),
    "softmax": (lambda x: x.softmax(-1), lambda x: x.exp() / x.exp().sum(-1, keepdim=True)),
    "mix": (lambda x: x @ x.T @ x / 8, lambda x: torch.einsum("ik,jk,jl->il", x, x, x) / 8),
    "silu": (F.silu, lambda x: torch.stack([row * row.sigmoid() for row in x])),
    "norm": (lambda x: F.normalize(x, dim=0), lambda x: (x.T / x.T.norm(dim=1, keepdim=True)).T),
}


@settings(max_examples=15)
@given(st.lists(st.sampled_from(sorted(LAYERS)), min_size=1, max_size=4), st.integers(0, 4), st.floats(0.01, 1))
def test_no_respelling_moves_the_line(names, place, size):
    def fault(x):
        return x * (1 + size * x.sin())

    def chain(layers):
        def run(x):
            for layer in layers:
                x = layer(x)
            return x

        return run

    x = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
    plain, respelled = ([LAYERS[name][side] for name in names] for side in (0, 1))
    twinrun.assert_same(chain(plain), chain(respelled), x)
    faulty = chain([*respelled[:place], fault, *respelled[place:]])
    assume((faulty(x) - chain(plain)(x)).norm() > 1e-3 * faulty(x).norm())
    assert first_line(complaint(chain(plain), faulty, x)) == "return x * (1 + size * x.sin())"
