import torch
from sklearn.datasets import load_diabetes
from sklearn.model_selection import KFold
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset


def run_fold(fold):
    X, y = load_diabetes(return_X_y=True)
    X, y = torch.tensor(X[:440] * 20).float(), torch.tensor(y[:440, None] / 100).float()
    train_idx, val_idx = list(KFold(5, shuffle=True, random_state=0).split(X))[fold - 1]
    loader = DataLoader(Subset(TensorDataset(X, y), train_idx), batch_size=44)
    torch.manual_seed(5)
    model = nn.Sequential(nn.Linear(10, 16), nn.ELU(), nn.Linear(16, 1))
    opt = torch.optim.Adagrad(model.parameters(), lr=0.05)
    for _ in range(4):
        for xb, yb in loader:
            opt.zero_grad()
            nn.functional.huber_loss(model(xb), yb).backward()
            opt.step()
    with torch.inference_mode():
        return nn.functional.l1_loss(model(X[val_idx]), y[val_idx]).item()


if __name__ == "__main__":
    print("validation MAE", run_fold(1))
