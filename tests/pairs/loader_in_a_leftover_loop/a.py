import matplotlib.pyplot as plt
import torch
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from torch import nn
from tqdm import tqdm

torch.manual_seed(3)
iris = load_iris()
parts = train_test_split(iris.data, iris.target[:, None], test_size=30, random_state=3)
x_fit, x_val, y_fit, y_val = (torch.tensor(p, dtype=torch.float32) for p in parts)

net = nn.Sequential(nn.Linear(4, 12), nn.Tanh(), nn.Linear(12, 1))
opt = torch.optim.Adam(net.parameters(), lr=2e-3)
mse = nn.MSELoss()
offsets = range(0, len(x_fit), 15)
curve = []

for epoch in range(5):
    for lo in tqdm(offsets, desc=f"epoch {epoch}", leave=False):
        xb, yb = x_fit[lo : lo + 15], y_fit[lo : lo + 15]
        opt.zero_grad()
        mse(net(xb), yb).backward()
        opt.step()
    with torch.no_grad():
        curve.append(mse(net(x_val), y_val).item())

print(f"val mse {curve[-1]:.6f}")
plt.plot(curve)
plt.show()
