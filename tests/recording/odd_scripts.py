"""Make valid but odd training scripts from a seed. Each makes UPDATES updates, and prints a hash of its state."""

import random
from textwrap import indent

UPDATES = 40  # past the steps on which the recorder looks into every model

DATA = [
    "",
    "X = X.T.contiguous().T",
    "X = torch.from_numpy(np.asarray(X.tolist(), np.float32))[:, :]",
    "X = X.share_memory_()",
    "X.requires_grad_()",
    "X[3, 1] = float('inf')",
    "X = X[:1].expand(24, 4)",
    "class Odd(torch.Tensor): pass\nX = X.as_subclass(Odd)",
    "X = X.to_sparse().to_dense()",
]
MODELS = [
    "model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(0.2), nn.Linear(6, 1))",
    "model = nn.Sequential(nn.LazyLinear(3), nn.ReLU(inplace=True), nn.Linear(3, 1)); model(torch.ones(1, 4))",
    "model = nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)), nn.Linear(3, 1))",
    "shared = nn.Linear(4, 4); model = nn.Sequential(shared, nn.Tanh(), shared, nn.Linear(4, 1))",
    "model = nn.Linear(4, 1); model.register_buffer('none', None); model.register_buffer('empty', torch.empty(0))",
    "model = nn.Linear(4, 1); model.register_buffer('graph', torch.eye(9).to_sparse_csr())",
    "model = nn.Linear(4, 1); model.spare = nn.Linear(2, 2, device='meta').requires_grad_(False)",
    "model = nn.Linear(4, 1); model.register_buffer('flags', torch.tensor([True, False]))",
    "model = nn.Linear(4, 1); prune.l1_unstructured(model, 'weight', 0.5)",
    "model = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 1)))",
    "model = torch.jit.trace(nn.Linear(4, 1), torch.ones(2, 4))",
    "model = nn.Linear(4, 1); model.register_buffer('vast', torch.ones(1).expand(10**6, 10**6), persistent=False)",
    "model = nn.Linear(4, 1); model.register_buffer('fp8', torch.ones(3).to(torch.float8_e4m3fn), persistent=False)",
    "model = nn.DataParallel(nn.Linear(4, 1))",
    """class Net(nn.Linear):
    __hash__, __len__ = object.__hash__, lambda self: 0
    def forward(self, x):
        self.seen = super().forward(x)
        return self.seen.clone()
model = Net(4, 1)""",
    """class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.out = nn.GRU(1, 3, batch_first=True), nn.Linear(3, 1)
    def forward(self, x):
        return self.out(checkpoint(self.rnn, x[..., None], use_reentrant=False)[1][0])
model = Net()""",
]
OPTIMIZERS = [
    "torch.optim.SGD(weights, lr=0.01, momentum=0.9, nesterov=True, foreach=True)",
    "torch.optim.Adam(weights, lr=torch.tensor(0.01))",
    "torch.optim.AdamW([{'params': weights[:1], 'name': object()}, {'params': weights[1:]}], fused=True)",
    "torch.optim.Adafactor(weights)",
    "torch.optim.Rprop(weights)",
]
FORWARDS = [
    "loss = F.mse_loss(model(x), y)",
    "loss = (model(x) - y).abs().sum(0, keepdim=True)",
    "with torch.autocast('cpu'):\n    loss = F.huber_loss(model(x).float(), y)",
    "loss = sum(F.mse_loss(part, goal) for part, goal in zip(model(x).unbind(), y.unbind()))",
    "out = model(x).clone()\nout[0] = 0\nloss = torch.cat([out, y], 1).diff().square().mean()",
    "loss = torch.vmap(lambda a, b: (a - b).square().sum())(model(x), y).mean()",
    "loss = torch.fft.rfft(model(x) - y, dim=0).abs().mean()",
    "with torch.device('cpu'):\n    loss = F.mse_loss(model(x) + 0.1 * torch.randn(len(x), 1), y)",
]
UPDATE_STYLES = [
    "optimizer.zero_grad()\nloss.backward()\noptimizer.step()",
    "torch.autograd.backward([loss])\noptimizer.step()\noptimizer.zero_grad(set_to_none=False)",
    "model.zero_grad()\nloss.backward(retain_graph=True)\nloss.backward()\noptimizer.step()",
    "optimizer.zero_grad()\nloss.backward()\nnn.utils.clip_grad_value_(weights, 0.1)\noptimizer.step(lambda: loss)",
    "for w, g in zip(weights, torch.autograd.grad(loss, weights)):\n    w.grad = g.contiguous()\noptimizer.step()",
    "optimizer.zero_grad()\nscaler.scale(loss).backward()\nscaler.step(optimizer)\nscaler.update()",
]
ASIDES = [
    "pass",
    "with torch.inference_mode():\n    total = total + model(X).sum().item()",
    "weights[0].detach().numpy()[...] *= 0.999",
    "copies = {k: v.clone() for k, v in model.state_dict().items()}",
    "try:\n    model(torch.ones(2, 9))\nexcept Exception:\n    pass",
    "torch.save([loss, model.state_dict()], io.BytesIO())",
    "buffer.resize_(step + 1).fill_(loss.item())",
    "nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(weights).detach(), weights)",
    "print(f'{loss.sum():.3f}', repr(loss)[:12])",
    "gc.collect(0); torch.set_default_dtype(torch.float32)",
]
ENDINGS = ["", "sys.exit()", "sys.stdout.flush(); os._exit(0)", "del model, optimizer, weights", "sys.stdout.close()"]

TEMPLATE = """
import gc, hashlib, io, os, sys
import numpy as np, torch, torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint
torch.manual_seed({seed})
X, Y, total, buffer = torch.randn(24, 4), torch.randn(24, 1), 0, torch.empty(0)
{data}
{model}
weights = [w for w in model.parameters() if w.requires_grad]
optimizer, scaler = {optimizer}, torch.amp.GradScaler("cpu")
for step in range({updates}):
    x, y = X[step % 4 * 6:][:6], Y[step % 4 * 6:][:6]
{body}
print(total, torch.rand(1).item(), hashlib.sha1(repr([w.tolist() for w in weights]).encode()).hexdigest())
{ending}
"""


def odd_script(seed):
    pick = random.Random(seed).choice
    body = "\n".join([pick(FORWARDS), pick(UPDATE_STYLES), pick(ASIDES), pick(ASIDES)])
    parts = {"data": pick(DATA), "model": pick(MODELS), "optimizer": pick(OPTIMIZERS), "ending": pick(ENDINGS)}
    return TEMPLATE.format(seed=seed, updates=UPDATES, body=indent(body, "    "), **parts)
