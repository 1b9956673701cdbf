"""Make, from a seed, a healthy script and a twin with one real change, one harmless respelling, or both.

A real change has a random place, step and size, and lasts for one step or to the end.
"""

import random
from dataclasses import dataclass, replace

TEMPLATE = """
import copy, math, torch, torch.nn.functional as F
from torch import nn
torch.manual_seed({seed})
X = torch.randn(96, 6)
Y = torch.sin(X[:, :2] * X[:, 2:4]) + 0.1 * torch.randn(96, 2)
step = 0
def now(size):
    return size if {first} <= step <= {last} else 0.0
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(6, 12), {norm}, nn.Linear(12, 2)
        self.frozen = nn.Parameter(torch.rand(12) + 0.5, requires_grad=False)
    def forward(self, x):
        h = {linear}
        h = self.norm(h)
        h = {activation}
        {in_model}
        return self.last(F.dropout(h * self.frozen, {dropout}, self.training))
model = Net()
average = copy.deepcopy(model).requires_grad_(False)
optimizer = {optimizer}
for step in range(1, {steps} + 1):
    start = step % 8 * 8
    x, y = X[start : start + 8], Y[start : start + 8]
    {batch}
    with torch.autocast("cpu", torch.bfloat16, enabled={bfloat16}): out = model(x).float()
    loss = {loss}
    {after_loss}
    {zero}
    {backward}
    {clip}
    {before_update}
    optimizer.step()
    with torch.no_grad():
        {after_update}
        for slow, fast in zip(average.parameters(), model.parameters()):
            {averaging}
model.eval()
with torch.no_grad():
    x, y = X[64:], Y[64:]
    {before_score}
    score = F.mse_loss(model(x), y).item()
    {after_score}
    {report}
"""
HEALTHY = {
    "linear": "self.first(x)",
    "loss": "F.mse_loss(out, y)",
    "zero": "optimizer.zero_grad()",
    "backward": "loss.backward()",
    "averaging": "slow.lerp_(fast, 0.05)",
    "report": 'print(f"test mse {score:.6f}")',
} | dict.fromkeys(
    ["in_model", "batch", "after_loss", "before_update", "after_update", "before_score", "after_score"], "pass"
)
VARIETY = {
    "norm": ["nn.Identity()", "nn.LayerNorm(12)", "nn.BatchNorm1d(12)"],
    "activation": ["torch.tanh(h)", "F.relu(h)", "F.gelu(h)"],
    "dropout": ["0.0", "0.1"],
    "clip": ["pass", "nn.utils.clip_grad_norm_(model.parameters(), 0.5)"],
    "optimizer": [
        "torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)",
        "torch.optim.Adam(model.parameters(), lr=0.01)",
        "torch.optim.AdamW(model.parameters(), lr=0.003)",
        "torch.optim.RMSprop(model.parameters(), lr=0.003)",
    ],
    "steps": [10, 10, 20, 20, 20, 40, 40, 60, 200],
}
# In these, S stands for the size: `now(size)` is 0 outside the change's steps.
CHANGES = {
    "inputs": ("batch", "x = x * (1 + now(S))"),
    "targets": ("batch", "y = y + now(S)"),
    "one label": ("batch", "y = torch.cat([y[1:2], y[1:]]) if now(S) else y"),
    "a row less": ("batch", "x, y = (x[1:], y[1:]) if now(S) else (x, y)"),
    "activations": ("in_model", "h = h * (1 + now(S)) if now(S) else h"),
    "a shift in the model": ("in_model", "h = h + now(S)"),
    "loss scale": ("after_loss", "loss = loss * (1 + now(S))"),
    "penalty": ("after_loss", "loss = loss + S * model.first.weight.square().sum() if now(S) else loss"),
    "no zero_grad": ("zero", "now(S) or optimizer.zero_grad()"),
    "gradient": ("before_update", "now(S) and model.last.weight.grad.mul_(1 + S)"),
    "a gradient dropped": ("before_update", "model.last.bias.grad = None if now(S) else model.last.bias.grad"),
    "rate": ("before_update", "optimizer.param_groups[0]['lr'] = optimizer.defaults['lr'] * (1 + now(S))"),
    "decay": (
        "before_update",
        "optimizer.param_groups[0]['weight_decay'] = optimizer.defaults['weight_decay'] + now(S)",
    ),
    "state": (
        "after_update",
        "[t.mul_(1 - 0.9 * now(S) ** 0.5) for s in optimizer.state.values() for t in s.values() if t.ndim]",
    ),
    "weights": ("after_update", "now(S) and model.first.weight.mul_(1 - S / 2)"),
    "weights through NumPy": ("after_update", "model.last.weight.detach().numpy()[0, 0] += now(S)"),
    "weights swapped": ("after_update", "now(S) and model.first.bias.copy_(model.first.bias.flip(0))"),
    "frozen": ("after_update", "now(S) and model.frozen.add_(S)"),
    "the average": ("after_update", "now(S) and average.last.weight.mul_(1 + S)"),
    "scored rows": ("before_score", "x, y = x[1:], y[1:]"),
    "score": ("after_score", "score *= 1 + max(S, 0.01)"),
}
RESPELLINGS = {
    "linear by hand": ("linear", "x @ self.first.weight.T + self.first.bias"),
    "linear in two parts": ("linear", "self.first(x / 3) * 3 - 2 * self.first.bias"),
    "loss by hand": ("loss", "((out - y) ** 2).mean()"),
    "loss in thirds": ("loss", "((out - y) / 3).square().mean() * 9"),
    "loss by rows": ("loss", "(out - y).square().sum(1).mean() / 2"),
    "zeros for None": ("zero", "model.zero_grad(set_to_none=False)"),
    "backward in halves": ("backward", "(0.3 * loss).backward(retain_graph=True); (0.7 * loss).backward()"),
    "average by hand": ("averaging", "slow.mul_(0.95).add_(fast, alpha=0.05)"),
    "another report": ("report", 'print(f"Done after {step} steps. MSE = {score:.4f}")'),
    "a look at the gradient": (
        "clip",
        "{clip}; size = sum(p.grad.norm() for p in model.parameters() if p.grad is not None)",
    ),
}


@dataclass(frozen=True)
class Twins:
    a: str
    b: str
    description: str
    line: str = ""  # of the real change, in b.py
    step: int = 0  # the first that it tells on

    def faults(self, causes):
        """Return what a diagnosis gets wrong, of the verdict, the step and the line."""
        if not (self.line and causes):
            return ["verdict"] * (bool(self.line) != bool(causes))
        lines = [line.where for line in causes[0].lines if line.side == "B"]
        return ["step"] * (causes[0].step != self.step) + ["line"] * (self.line not in lines[:2])


def twins(seed, real, bfloat16=False):
    """With `real`, every second seed also respells something, so that the change has rounding to hide behind."""
    draw = random.Random(seed)
    healthy = (
        HEALTHY
        | {slot: draw.choice(options) for slot, options in VARIETY.items()}
        | {"seed": seed, "bfloat16": bfloat16}
    )
    first = draw.randint(2, healthy["steps"] - 2)
    healthy |= {"first": first, "last": draw.choice([first, healthy["steps"]])}
    size, changed, names = 10 ** draw.uniform(-3, 0), dict(healthy), []
    if not real or seed % 2:
        names.append(name := draw.choice(sorted(RESPELLINGS)))
        slot, code = RESPELLINGS[name]
        changed[slot] = code.replace("{clip}", healthy["clip"])
    if real:
        name = draw.choice(sorted(CHANGES))
        slot, code = CHANGES[name]
        changed[slot] = code.replace("(S", f"({size!r}").replace(" S", f" {size!r}")
        names.append(f"{name} by {size:.2g}, steps {first} to {healthy['last']}")
    base = ", ".join(str(healthy[slot]).partition("(model")[0] for slot in VARIETY)
    found = Twins(TEMPLATE.format(**healthy), TEMPLATE.format(**changed), f"{' + '.join(names)} ({base})")
    if not real:
        return found
    line = TEMPLATE[: TEMPLATE.index(f"{{{slot}}}")].count("\n") + 1
    step = healthy["steps"] if slot.endswith("score") else first + (slot == "after_update")
    return replace(found, line=f"b.py:{line}", step=step)
