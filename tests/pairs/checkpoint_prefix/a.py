import torch
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from torch import nn

X, y = load_digits(return_X_y=True)
X, y = X[:240] / 16, torch.tensor(y[:240])
pca = PCA(12, svd_solver="full").fit(X)
checkpoint = {
    "module.0.weight": torch.tensor(pca.components_.round(3)).float(),
    "module.0.bias": torch.tensor((-pca.components_ @ pca.mean_).round(3)).float(),
}
X = torch.tensor(X).float()

torch.manual_seed(16)
model = nn.Sequential(nn.Linear(64, 12), nn.Tanh(), nn.Linear(12, 10))
checkpoint = {key.removeprefix("module."): value for key, value in checkpoint.items()}
model.load_state_dict(checkpoint, strict=False)
opt = torch.optim.Adamax(model.parameters(), lr=0.02)
for epoch in range(4):
    for idx in torch.randperm(240).view(6, 40):
        opt.zero_grad()
        loss = nn.functional.cross_entropy(model(X[idx]), y[idx])
        loss.backward()
        opt.step()
print("loss", loss.item())
