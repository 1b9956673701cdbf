import torch
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from torch import nn, optim

X, y = load_wine(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=140, random_state=25)
scaler = StandardScaler().fit(X_train)
X_train, X_test = (torch.FloatTensor(scaler.transform(part)) for part in (X_train, X_test))
y_train, y_test = torch.LongTensor(y_train), torch.LongTensor(y_test)

torch.manual_seed(25)
model = nn.Sequential(nn.Linear(13, 9), nn.ReLU(), nn.Linear(9, 3), nn.LogSoftmax(dim=1))
optimizer = optim.SGD(model.parameters(), lr=0.2)
scheduler = optim.lr_scheduler.MultiStepLR(optimizer, milestones=[4, 6], gamma=0.3)
for epoch in range(8):
    for data, target in zip(X_train.split(28), y_train.split(28)):
        optimizer.zero_grad()
        nn.functional.nll_loss(model(data), target).backward()
        optimizer.step()
    scheduler.step()

with torch.no_grad():
    print("test nll", nn.functional.nll_loss(model(X_test), y_test).item())
