import torch
from torch import nn


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(3, 8)
        self.readout = nn.Linear(8, 3)

    def forward(self, sequence):
        state = None
        for frame in sequence:
            state = self.cell(frame, state)
        return self.readout(state[0])


torch.manual_seed(51)
model = Memory()
opt = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.5)
for step in range(30):
    sequence = torch.randn(5, 14, 3)  # time, batch, feature
    loss = nn.functional.mse_loss(model(sequence), sequence[-2])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {loss.item():.4f}")
