import torch
import torch.nn.functional as F
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from torch import nn

X, y = load_wine(return_X_y=True)
X_tr, X_te, y_tr, y_te = train_test_split(X, y, test_size=28, random_state=3)
scaler = StandardScaler().fit(X_tr)
X_tr, X_te = (torch.tensor(scaler.transform(part)).float() for part in (X_tr, X_te))
y_tr, y_te = torch.tensor(y_tr), torch.tensor(y_te)
torch.manual_seed(3)
model = nn.Sequential(nn.Linear(13, 10), nn.ReLU(), nn.Linear(10, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for epoch in range(4):
    for rows in torch.arange(150).split(30):
        opt.zero_grad()
        F.cross_entropy(model(X_tr[rows]), y_tr[rows]).backward()
        opt.step()
model.eval()
with torch.no_grad():
    print(f"test loss {F.cross_entropy(model(X_te), y_te):.5f}")
