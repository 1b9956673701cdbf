"""Unusual ways to train. Each makes three updates, and prints one line with its result."""

import copy
import pickle
import threading

import torch
from torch import nn
from torch.nn.functional import linear, mse_loss
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
X, Y = torch.randn(8, 4), torch.randn(8, 1)


def style(function):
    print(function.__name__, sum(float(tensor.detach().abs().sum()) for tensor in function()).hex())


def fit(model, forward=None, loss=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(3):
        optimizer.zero_grad()
        (loss() if loss else mse_loss((forward or model)(X), Y)).backward()
        optimizer.step()
    return model.parameters()


@style
def optimizer_only_for_zero_grad():
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    for _ in range(3):
        optimizer.zero_grad()
        mse_loss(model(X), Y).backward()
        for weight in model.parameters():
            weight.data -= 0.05 * weight.grad
    return model.parameters()


@style
def torch_func():
    model = nn.Linear(4, 2)
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    for _ in range(3):
        gradients = torch.func.grad(lambda w: torch.func.functional_call(model, w, X).square().mean())(weights)
        weights = {name: weights[name] - 0.05 * gradients[name] for name in weights}
    return weights.values()


@style
def new_tensors():
    w = torch.randn(4, 1, requires_grad=True)
    for _ in range(3):
        (gradient,) = torch.autograd.grad(mse_loss(X @ w, Y), w)
        w = (w - 0.05 * gradient).detach().requires_grad_()
    return [w]


@style
def scalars_through_item():
    slope = torch.tensor(1.0, requires_grad=True)
    for _ in range(3):
        ((slope * X[:, 0] - Y[:, 0]) ** 2).mean().backward()
        slope.data -= 0.05 * slope.grad.item()
        slope.grad.zero_()
    return [slope]


@style
def through_load_state_dict():
    model = nn.Linear(4, 1)
    for _ in range(3):
        model.zero_grad()
        mse_loss(model(X), Y).backward()
        model.load_state_dict({name: w - 0.05 * w.grad for name, w in model.named_parameters()})
    return model.parameters()


@style
def no_data():
    point = nn.ParameterList([torch.tensor([1.5, 1.0])])
    return fit(point, loss=lambda: (1 - point[0][0]) ** 2 + (point[0][1] - point[0][0] ** 2) ** 2)


@style
def torchscript():
    return fit(torch.jit.script(nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 1))))


@style
def checkpointed():
    model = nn.Sequential(nn.Linear(4, 3), nn.Dropout(0.2), nn.Linear(3, 1))
    return fit(model, lambda x: checkpoint(model[1:], model[0](x), use_reentrant=True))


@style
def sparse_gradients():
    model = nn.Embedding(9, 1, sparse=True)
    return fit(model, lambda x: model((2 * x[:, 0].abs()).long()))


@style
def complex_weights():
    model = nn.Linear(4, 1, dtype=torch.cfloat)
    return fit(model, lambda x: model(x.cfloat()).abs())


@style
def packed_sequences():
    model = nn.LSTM(2, 1, batch_first=True)
    return fit(model, lambda x: model(nn.utils.rnn.pack_padded_sequence(x.view(8, 2, 2), [2] * 8, True))[1][0][0])


class Sign(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.sign())
    backward = staticmethod(lambda context, gradient: gradient)


@style
def custom_function():
    model = nn.Linear(4, 1)
    return fit(model, lambda x: Sign.apply(model(x)))


@style
def lazy_copied_and_pickled():
    model = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d(), nn.Linear(3, 1))
    fit(model)
    return pickle.loads(pickle.dumps(copy.deepcopy(model))).parameters()


@style
def gradient_within_the_loss():
    model = nn.Linear(4, 1)

    def after_an_inner_step(x):
        gradients = torch.autograd.grad(mse_loss(model(x), Y), model.parameters(), create_graph=True)
        return linear(x, model.weight - 0.1 * gradients[0], model.bias - 0.1 * gradients[1])

    return fit(model, after_an_inner_step)


@style
def adversarial_inputs():
    model = nn.Linear(4, 1)

    def on_hardest_inputs(x):
        x = x.clone().requires_grad_()
        return model((x + 0.1 * torch.autograd.grad(mse_loss(model(x), Y), x)[0].sign()).detach())

    return fit(model, on_hardest_inputs)


@style
def sampled_actions():
    model = nn.Linear(4, 3)

    def loss():
        policy = torch.distributions.Categorical(logits=model(X))
        return -policy.log_prob(policy.sample()).mean()

    return fit(model, loss=loss)


@style
def sharpness_aware():
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(3):
        mse_loss(model(X), Y).backward()
        probe = 0.01 * model.weight.grad
        model.weight.data += probe
        optimizer.zero_grad()
        mse_loss(model(X), Y).backward()
        model.weight.data -= probe
        optimizer.step()
    return model.parameters()


@style
def in_a_thread():
    model = nn.Linear(4, 1)
    thread = threading.Thread(target=fit, args=[model])
    thread.start()
    thread.join()
    return model.parameters()
