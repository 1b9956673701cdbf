import torch
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import StandardScaler
from torch import nn, optim

EPOCHS = 4
raw = load_diabetes()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy((raw.target / 100).astype("float32"))
patients = sorted(zip(inputs, targets), key=lambda patient: patient[1].item())
torch.manual_seed(1)
net = nn.Sequential(nn.Linear(10, 12), nn.ReLU(), nn.Linear(12, 1), nn.Flatten(0))
mse = nn.MSELoss()
adam = optim.Adam(net.parameters(), lr=1e-2)
for epoch in range(1, EPOCHS):
    for start in range(0, len(patients), 34):
        x, t = map(torch.stack, zip(*patients[start : start + 34]))
        error = mse(net(x), t)
        adam.zero_grad()
        error.backward()
        adam.step()
    print(f"epoch {epoch}/{EPOCHS}: {error.item():.3f}")
print(f"MSE = {mse(net(inputs), targets).item():.4f}")
