import torch
from sklearn.datasets import load_digits

pixels, digit = load_digits(return_X_y=True)
pixels = torch.tensor(pixels, dtype=torch.float32) / 16
digit = torch.tensor(digit)

torch.manual_seed(30)
net = torch.nn.Sequential(torch.nn.Linear(64, 16), torch.nn.ReLU(), torch.nn.Linear(16, 10))
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(8):
    for i in range(0, len(pixels), 512):
        opt.zero_grad()
        torch.nn.functional.cross_entropy(net(pixels[i : i + 512]), digit[i : i + 512]).backward()
        opt.step()
print(f"loss {torch.nn.functional.cross_entropy(net(pixels), digit).item():.8f}")
