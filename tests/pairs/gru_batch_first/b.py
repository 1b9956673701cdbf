import torch
from sklearn.datasets import load_digits
from torch import nn


class RowReader(nn.Module):
    def __init__(self, hidden=16):
        super().__init__()
        self.gru = nn.GRU(8, hidden)
        self.classifier = nn.Linear(hidden, 10)

    def forward(self, image):
        states, _ = self.gru(image)
        return self.classifier(states[:, -1, :])


def train_epoch(model, loader, opt):
    losses = []
    for image, label in loader:
        loss = nn.functional.cross_entropy(model(image), label)
        opt.zero_grad()
        loss.backward()
        opt.step()
        losses.append(loss.detach())
    return torch.stack(losses).mean().item()


digits = load_digits()
samples = list(zip(torch.tensor(digits.images[:144] / 16).float(), digits.target))
torch.manual_seed(17)
model = RowReader()
opt = torch.optim.Adam(model.parameters(), lr=0.02)
loader = torch.utils.data.DataLoader(samples, batch_size=24, shuffle=True)
for epoch in range(4):
    print(epoch, train_epoch(model, loader, opt))
