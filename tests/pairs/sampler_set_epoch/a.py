import torch
from sklearn.datasets import load_iris
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

X, y = load_iris(return_X_y=True)
dataset = TensorDataset(torch.tensor(X - X.mean(0)).float(), torch.tensor(y))
sampler = DistributedSampler(dataset, num_replicas=1, rank=0, seed=4)
loader = DataLoader(dataset, batch_size=25, sampler=sampler)

torch.manual_seed(4)
model = nn.Sequential(nn.Linear(4, 12), nn.GELU(), nn.Linear(12, 3))
opt = torch.optim.AdamW(model.parameters(), lr=0.02)
for epoch in range(5):
    sampler.set_epoch(epoch)
    running = 0.0
    for inputs, targets in loader:
        opt.zero_grad(set_to_none=True)
        loss = nn.functional.cross_entropy(model(inputs), targets)
        loss.backward()
        opt.step()
        running += loss.item()
    print(f"epoch {epoch}: {running / len(loader):.5f}")
