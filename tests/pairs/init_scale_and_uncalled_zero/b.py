import torch
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

X, y = load_wine(return_X_y=True)
X, y = torch.tensor(scale(X)).float(), torch.tensor(y)
g = torch.Generator().manual_seed(40)
W1 = torch.randn(13, 10, generator=g)
b1 = torch.zeros(10)
W2 = torch.randn(10, 3, generator=g) * 0.1
b2 = torch.zeros(3)
parameters = [W1, b1, W2, b2]
for p in parameters:
    p.requires_grad = True

for i in range(30):
    ix = torch.randint(0, len(X), (32,), generator=g)
    logits = torch.tanh(X[ix] @ W1 + b1) @ W2 + b2
    loss = torch.nn.functional.cross_entropy(logits, y[ix])
    loss.backward()
    for p in parameters:
        p.data -= 0.05 * p.grad
        p.grad.zero_
print("loss", loss.item())
