import torch
import torch.nn.functional as F
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import StandardScaler
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset


def train_model(net, loader, criterion, optimizer, scheduler, num_epochs):
    for epoch in range(num_epochs):
        print("Epoch {}/{}".format(epoch, num_epochs - 1))
        scheduler.step()
        net.train()
        for features, progression in loader:
            optimizer.zero_grad()
            criterion(net(features), progression).backward()
            optimizer.step()


raw = load_diabetes()
inputs = torch.as_tensor(StandardScaler().fit_transform(raw.data), dtype=torch.float32)
targets = torch.from_numpy((raw.target / 100).astype("float32"))
targets = targets.unsqueeze(1)
torch.manual_seed(31)
net = nn.Sequential(nn.Linear(10, 8), nn.Tanh(), nn.Linear(8, 1))
sgd = optim.SGD(net.parameters(), lr=0.08)
halving = optim.lr_scheduler.StepLR(sgd, step_size=3, gamma=0.5)
train_model(net, DataLoader(TensorDataset(inputs, targets), 100), nn.MSELoss(), sgd, halving, 7)
print("Loss: {:.4f}".format(F.mse_loss(net(inputs), targets).item()))
