import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Adder(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(1, 12, batch_first=True)
        self.out = nn.Linear(12, 1)

    def forward(self, seq):
        _, h = self.rnn(seq)
        return self.out(h[-1])


torch.manual_seed(60)
sequences = torch.rand(104, 6, 1)
loader = DataLoader(TensorDataset(sequences, sequences.sum(1)), batch_size=16, drop_last=True)
model = Adder()
opt = torch.optim.SGD(model.parameters(), lr=0.03)
for epoch in range(5):
    for seq, total in loader:
        loss = nn.functional.mse_loss(model(seq), total)
        opt.zero_grad()
        loss.backward()
        nn.utils.clip_grad_value_(model.parameters(), 0.5)
        opt.step()
with torch.no_grad():
    print("mse", nn.functional.mse_loss(model(sequences), sequences.sum(1)).item())
