import torch
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


@torch.no_grad()
def validate(model, X, y):
    model.eval()
    return nn.functional.binary_cross_entropy_with_logits(model(X), y).item()


X, y = load_breast_cancer(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y).float().unsqueeze(1)
torch.manual_seed(18)
model = nn.Sequential(nn.Linear(30, 20), nn.ReLU(), nn.Dropout(0.4), nn.Linear(20, 1))
opt = torch.optim.Adam(model.parameters(), lr=0.005)
loader = DataLoader(TensorDataset(X[:420], y[:420]), batch_size=60, shuffle=True)

model.train()
for epoch in range(4):
    for xb, yb in loader:
        opt.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(xb), yb).backward()
        opt.step()
    print("val", validate(model, X[420:], y[420:]))
