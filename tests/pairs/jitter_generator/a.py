import numpy as np
import torch
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale
from torch import nn

SEED = 11
np.random.seed(SEED)
torch.manual_seed(SEED)


class Jittered(torch.utils.data.Dataset):
    def __init__(self, rows, labels):
        self.rows, self.labels = rows, labels
        self.rng = np.random.default_rng(SEED)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, i):
        row = self.rows[i] + self.rng.normal(0, 0.2, self.rows.shape[1])
        return {"features": row.astype("float32"), "label": self.labels[i]}


X, y = load_wine(return_X_y=True)
loader = torch.utils.data.DataLoader(Jittered(scale(X), y), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(13, 10), nn.SiLU(), nn.Linear(10, 3))
opt = torch.optim.NAdam(model.parameters(), lr=0.01)
for epoch in range(4):
    for batch in loader:
        loss = nn.functional.cross_entropy(model(batch["features"]), batch["label"])
        loss.backward()
        opt.step()
        opt.zero_grad()
    print(epoch, loss.item())
