import torch
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

X, y = load_breast_cancer(return_X_y=True)
X, y = torch.tensor(scale(X)[:480]).float(), torch.tensor(2 * y[:480] - 1).float()
torch.manual_seed(46)
w = (0.01 * torch.randn(30)).requires_grad_()
b = torch.zeros((), requires_grad=True)

lr = base_lr = 0.1
for epoch in range(6):
    lr = lr / (1 + 0.5 * epoch)
    for xb, yb in zip(X.split(80), y.split(80)):
        hinge = torch.clamp(1 - yb * (xb @ w + b), min=0).mean() + 0.01 * w.dot(w)
        hinge.backward()
        with torch.no_grad():
            w -= lr * w.grad
            b -= lr * b.grad
        w.grad = b.grad = None
print("hinge", hinge.item())
