import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn, optim

raw = load_digits()
inputs = torch.as_tensor(raw.data[:400] / 16.0, dtype=torch.float32)
targets = torch.LongTensor(raw.target[:400])
sequences = inputs.reshape(400, 8, 8)
torch.manual_seed(6)
net = nn.ModuleDict({"encoder": nn.RNN(8, 16, batch_first=True), "decoder": nn.Linear(16, 10)})
optimizer = optim.SGD(net.parameters(), lr=0.5)
for it in range(30):
    lo = it * 40 % 400
    output, _ = net["encoder"](sequences[lo : lo + 40])
    loss = F.cross_entropy(net["decoder"](output[:, -1, :]), targets[lo : lo + 40])
    net.zero_grad()
    loss.backward()
    for p in net.parameters():
        nn.utils.clip_grad_norm_(p, 0.25)
    optimizer.step()
    if it % 10 == 9:
        print(f"| iter {it + 1:3d} | loss {loss.item():.4f} |")
