import torch
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from torch import nn

X = torch.tensor(scale(load_breast_cancer().data)).float()
train, held_out = X[:480], X[480:]
torch.manual_seed(35)
model = nn.Sequential(nn.Linear(30, 12), nn.ReLU(), nn.Dropout(0.25), nn.Linear(12, 30))
opt = torch.optim.Adam(model.parameters(), lr=0.01)


@torch.no_grad()
def denoising_error():
    model.eval()
    torch.manual_seed(0)
    noise = torch.randn(held_out.shape)
    error = nn.functional.mse_loss(model(held_out + 0.3 * noise), held_out)
    model.train()
    return error.item()


for epoch in range(4):
    for x in train.split(80):
        opt.zero_grad()
        nn.functional.mse_loss(model(x), x).backward()
        opt.step()
    print(epoch, denoising_error())
