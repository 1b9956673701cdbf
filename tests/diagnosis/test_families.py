"""One change to a script of each family that is not plain supervised learning. The causes are model-labelled."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("warm")

START = """
import copy, torch, torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 16), nn.LayerNorm(16), nn.Tanh(), nn.Linear(16, outputs))
"""
SCRIPTS = {
    "augmented": """
X, Y, model = torch.randn(100, 6), torch.randint(3, (100,)), mlp(6, 3)
loader = DataLoader(TensorDataset(X, Y), batch_size=16, shuffle=True)
optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
for epoch in range(3):
    for x, y in loader:
        x = x + 0.1 * torch.randn_like(x)
        output = model(x)
        loss = F.cross_entropy(output, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    schedule.step()
""",
    "sequences": """
X, Y, table, model = torch.randint(1, 9, (64, 5)), torch.randn(64, 1), nn.Embedding(9, 4), mlp(4, 1)
weights = [*table.parameters(), *model.parameters()]
optimizer = torch.optim.Adam(weights)
for step in range(16):
    for half in range(2):
        x, y = X[step % 4 * 16 + half * 8 :][:8], Y[step % 4 * 16 + half * 8 :][:8]
        F.mse_loss(model(table(x).mean(1)), y).backward()
    nn.utils.clip_grad_norm_(weights, 0.5)
    optimizer.step()
    optimizer.zero_grad()
""",
    "recurrent": """
text = torch.randint(9, (4, 41))
table, rnn, head = nn.Embedding(9, 4), nn.GRU(4, 16, batch_first=True), nn.Linear(16, 9)
class Model(nn.ModuleList):
    def forward(self, x, state):
        output, state = rnn(table(x), state)
        return head(output).flatten(0, 1), state
model = Model([table, rnn, head])
optimizer = torch.optim.Adam(model.parameters())
for epoch in range(2):
    state = torch.zeros(1, 4, 16)
    for t in range(0, 40, 8):
        output, state = model(text[:, t : t + 8], state.detach())
        optimizer.zero_grad()
        F.cross_entropy(output, text[:, t + 1 : t + 9].flatten()).backward()
        optimizer.step()
""",
    "q-learning": """
S, A, R, NEXT, DONE = torch.randn(99, 4), torch.randint(3, (99, 1)), torch.randn(99), torch.randn(99, 4), torch.rand(99)
q = mlp(4, 3)
target = copy.deepcopy(q)
optimizer = torch.optim.SGD(q.parameters(), lr=0.0625)
for step in range(20):
    i = torch.randint(99, (16,))
    with torch.no_grad():
        y = R[i] + 0.9 * (1 - DONE[i]) * target(NEXT[i]).amax(1)
    loss = F.mse_loss(q(S[i]).gather(1, A[i]).squeeze(1), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step == 9:
        target.load_state_dict(q.state_dict())
        optimizer.param_groups[0]["lr"] = 0.03
""",
    "policy": """
policy, critic = mlp(2, 2), mlp(2, 1)
optimizer = torch.optim.Adam([*policy.parameters(), *critic.parameters()], 0.01)
for rollout in range(6):
    x, v, moves = torch.rand(()).item(), 0.0, []
    for t in range(16):
        seen = torch.tensor([x, v])
        with torch.no_grad():
            choice = torch.distributions.Categorical(logits=policy(seen))
            action = choice.sample()
        v = 0.9 * v + 0.2 * action.item() - 0.1
        x += v
        moves.append((seen, action, choice.log_prob(action), torch.tensor(-abs(x))))
    states, actions, old, rewards = map(torch.stack, zip(*moves))
    for epoch in range(4):
        ratio = (torch.distributions.Categorical(logits=policy(states)).log_prob(actions) - old).exp()
        loss = -torch.min(ratio * rewards, ratio.clamp(0.5, 1.5) * rewards).mean()
        loss = loss + F.mse_loss(critic(states).squeeze(1), rewards)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
""",
    "replay": """
import random
random.seed(0)
q, memory = mlp(2, 2), []
optimizer = torch.optim.Adam(q.parameters(), 0.05)
for episode in range(8):
    x, v = random.uniform(-1, 1), 0.0
    for t in range(20):
        action = q(torch.tensor([x, v])).argmax().item()
        memory.append([x, v := 0.9 * v + 0.2 * action - 0.1, action, -abs(x := x + v)])
    for update in range(4):
        batch = torch.tensor(random.sample(memory, 8))
        loss = F.mse_loss(q(batch[:, :2]).gather(1, batch[:, 2:3].long()), batch[:, 3:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
""",
    "generator first": """
import numpy as np
np.random.seed(0)
generator, critic = mlp(3, 8), mlp(8, 1)
of_generator, of_critic = (torch.optim.Adam(model.parameters()) for model in (generator, critic))
loader = DataLoader(torch.rand(100, 8), batch_size=16, shuffle=True)
for epoch in range(3):
    for real in loader:
        fake = generator(torch.tensor(np.random.randn(len(real), 3)).float())
        of_generator.zero_grad(); F.softplus(-critic(fake)).mean().backward(); of_generator.step()
        loss = F.softplus(-critic(real)).mean() + F.softplus(critic(fake.detach())).mean()
        of_critic.zero_grad(); loss.backward(); of_critic.step()
""",
    "gan": """
import numpy as np
np.random.seed(0)
data, generator, critic = torch.randn(128, 4) + 2, mlp(3, 4), mlp(4, 1)
of_generator, of_critic = (torch.optim.Adam(model.parameters()) for model in (generator, critic))
for step, real in enumerate(data.repeat(2, 1).split(16)):
    fake = generator(torch.tensor(np.random.randn(16, 3)).float()).detach()
    mix = torch.lerp(real, fake, 0.5).requires_grad_()
    (slope,) = torch.autograd.grad(critic(mix).sum(), mix, create_graph=True)
    loss = critic(fake).mean() - critic(real).mean() + 10 * (slope.norm(dim=1) - 1).square().mean()
    of_critic.zero_grad(); loss.backward(); of_critic.step()
    if step % 2 == 1:
        of_generator.zero_grad(); (-critic(generator(torch.randn(16, 3))).mean()).backward(); of_generator.step()
""",
    "autoencoder": """
X, encoder, decoder = torch.rand(96, 24), mlp(24, 4), mlp(4, 24)
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()])
for x in X.repeat(3, 1).split(16):
    code = encoder(x)
    loss = F.mse_loss(decoder(code + torch.randn_like(code)), x)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
""",
}
BY_HAND = 'for p in q.parameters(): p.data -= optimizer.param_groups[0]["lr"] * p.grad'
UPHILL = "loss.backward(); model[3].bias.data += 0.1 * model[3].bias.grad"
# The script, the text to replace and its replacement, the cause, and words that the answer must hold.
CHANGES = [
    ("augmented", "shuffle=True", "shuffle=False", "batch_order", "its DataLoader shuffles"),
    ("augmented", "True", "True, generator=torch.Generator().manual_seed(1)", "batch_order", "DataLoader("),
    ("augmented", "True", "True, drop_last=True", "dropped_samples", "4 of the 100 rows"),
    ("augmented", "batch_size=16", "batch_size=20", "batch_size", "20 rows"),
    ("augmented", "(X, Y)", "(X[:80], Y[:80])", "data_split", "80 rows"),
    ("augmented", "(output, y)", "(output, y) + F.mse_loss(model(-x), output)", "loss_function", "model(-x)"),
    ("augmented", "loader =", "model[1].weight.data *= 0\nloader =", "initial_weights", "first 1.weight"),
    ("augmented", "loss.backward()", UPHILL, "weight_edit", "bias.data +="),
    ("augmented", "model(x)", "model[1:](torch.no_grad()(model[0])(x))", "optimized_parameters", "no_grad"),
    ("augmented", "x + 0.1", "x + 9 * torch.rand_like(x) + 0.1", "input_values", "rand_like"),
    ("augmented", "momentum=0.9", "momentum=0.9, fused=True", None, ""),
    ("sequences", "table(x)", "table(x[:, :3])", "input_values", "shape [8, 5] in A, and [8, 3] in B"),
    ("sequences", "table(x)", "table(F.pad(x, (0, 2)))", "input_values", "F.pad"),
    ("sequences", "    nn.utils", "        nn.utils", "gradient_transform", "clip_grad_norm_"),
    ("recurrent", "t + 1 : t + 9", "t : t + 8", "label_alignment", "other labels"),
    ("recurrent", "state.detach()", "torch.zeros_like(state)", "architecture", "state.detach()"),
    ("q-learning", "target(NEXT", "q(NEXT", "loss_function", "q(NEXT"),
    ("q-learning", "(1 - DONE[i]) * ", "", "input_values", "DONE"),
    ("q-learning", "R[i]", "R[i].clamp(-1, 1)", "loss_function", "clamp"),
    ("q-learning", "optimizer.step()", BY_HAND, None, ""),
    ("policy", "clamp(0.5, 1.5)", "clamp(0.99, 1.01)", "loss_function", "clamp(0.99, 1.01)"),
    ("policy", "range(4)", "range(2)", "step_count", "out of step from update 3"),
    ("policy", "0.9 * v", "0.5 * v", "input_values", "0.5 * v"),
    ("replay", "0.05", "0.2", "learning_rate", "0.2 in B"),
    ("replay", "memory, 8", "memory, 16", "batch_size", "16 rows"),
    ("replay", "range(4)", "range(2)", "step_count", "out of step from update 3"),
    ("generator first", "shuffle=True", "shuffle=False", "batch_order", "its DataLoader shuffles"),
    ("generator first", "True", "True, drop_last=True", "dropped_samples", "4 of the 100 rows"),
    ("generator first", "(100, 8)", "(100, 8) * 2 - 1", "input_values", "* 2 - 1"),
    ("generator first", "np.random.seed(0)", "np.random.seed(1)", "rng_stream", "NumPy"),
    ("gan", "data.repeat", "data.flip(0).repeat", "batch_order", "another order"),
    ("gan", "10 * (slope", "2 * (slope", "loss_function", "B has mul(other=2)"),
    ("gan", "step % 2 == 1", "step % 4 == 3", "step_count", "different optimizers"),
    ("autoencoder", "randn_like", "rand_like", "architecture", "B has rand_like"),
    ("autoencoder", "X.repeat", "X.round().repeat", "input_values", "inputs have other values"),
]


def diff(cli, first, second):
    Path("a.py").write_text(START + first)
    Path("b.py").write_text(START + second)
    return cli("diff", "a.py", "b.py", "--json").json


def assert_one_cause(found, kind, words):
    assert [cause["kind"] for cause in found["causes"]] == [kind]
    (cause,) = found["causes"]
    assert words in " ".join([cause["message"], *(line["text"] for line in cause["lines"])])


@pytest.mark.exhaustive
@pytest.mark.parametrize(("family", "old", "new", "kind", "words"), CHANGES)
def test_one_change_gives_one_cause(cli, family, old, new, kind, words):
    found = diff(cli, SCRIPTS[family], SCRIPTS[family].replace(old, new))
    if kind:
        assert_one_cause(found, kind, words)
    else:
        assert found["verdict"] in ("identical", "rounding")


def test_a_forgotten_no_grad_is_named(cli):
    script = SCRIPTS["q-learning"].replace("target(NEXT", "q(NEXT")
    found = diff(cli, script, script.replace("torch.no_grad()", "torch.enable_grad()"))
    assert_one_cause(found, "loss_function", "A stops the gradient")


def test_an_update_without_a_backward_pass_drops_its_batch(cli):
    script = SCRIPTS["autoencoder"].replace("for x in", "for step, x in enumerate(").replace("(16):", "(16)):")
    found = diff(cli, script, script.replace("loss.backward()", "step == 4 or loss.backward()"))
    assert_one_cause(found, "dropped_samples", "the 16 rows that A trains on at update 5")


def test_equal_rows_in_a_fixed_order_are_not_called_shuffled(cli):
    script = SCRIPTS["autoencoder"].replace("torch.rand(96, 24)", "torch.eye(24)[torch.randint(8, (96,))]")
    found = diff(cli, script, script.replace("X.repeat", "X.flip(0).repeat"))
    assert [cause["message"] for cause in found["causes"]] == ["B feeds the rows in another order, from update 1."]


def test_an_accuracy_that_agrees_by_chance_clears_no_other_rows(cli):
    script = SCRIPTS["augmented"] + "test = X\nprint('right', (model(test).argmax(1) < 3).sum().item())"
    found = diff(cli, script, script.replace("test = X", "test = X.flip(1)"))
    assert_one_cause(found, "evaluation", "not from the same rows")
