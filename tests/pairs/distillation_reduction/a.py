import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn


def distillation_loss(student, teacher, labels, T=3.0):
    soft = F.kl_div(F.log_softmax(student / T, 1), F.softmax(teacher / T, 1), reduction="batchmean")
    return 0.7 * T * T * soft + 0.3 * F.cross_entropy(student, labels)


X, y = load_digits(return_X_y=True)
X, y = torch.tensor(X[:210] / 16).float(), torch.tensor(y[:210])
torch.manual_seed(30)
teacher = nn.Linear(64, 10).requires_grad_(False).eval()
centroids = torch.stack([X[y == k].mean(0) for k in range(10)])
teacher.load_state_dict({"weight": 2 * centroids, "bias": -centroids.square().sum(1)})
student = nn.Sequential(nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, 10))
opt = torch.optim.SGD(student.parameters(), lr=0.1, momentum=0.9)
for epoch in range(4):
    for xb, yb in zip(X.split(30), y.split(30)):
        with torch.no_grad():
            hint = teacher(xb)
        loss = distillation_loss(student(xb), hint, yb)
        opt.zero_grad()
        loss.backward()
        opt.step()
print("loss", loss.item())
