import copy

import torch
from torch import nn

torch.manual_seed(43)
state = torch.rand(200, 3) * 2 - 1
action = torch.randint(2, (200, 1))
next_state = 0.9 * state + 0.2 * (action - 0.5)
reward = -next_state.square().sum(1)

policy = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 2))
target_net = copy.deepcopy(policy).requires_grad_(False)
opt = torch.optim.RMSprop(policy.parameters(), lr=0.005)
for step in range(1, 37):
    replay = torch.randint(200, (32,))
    q = policy(state[replay]).gather(1, action[replay])
    with torch.no_grad():
        bellman = reward[replay] + 0.9 * target_net(next_state[replay]).amax(1)
    loss = ((q - bellman) ** 2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 10 == 0:
        target_net.load_state_dict(policy.state_dict())
print("td error", loss.item())
