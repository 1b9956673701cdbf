import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils.data import DataLoader, IterableDataset

corpus = 2 * "she sells sea shells by the sea shore and the shells she sells are sea shells for sure "
stoi = {ch: i for i, ch in enumerate(sorted(set(corpus)))}


class Stream(IterableDataset):
    def __iter__(self):
        for position in 3 * list(range(160)):
            *context, following = (stoi[ch] for ch in corpus[position : position + 4])
            yield torch.tensor(context), following


class NGram(nn.Module):
    def __init__(self, vocab):
        super().__init__()
        self.wte = nn.Embedding(vocab, 6)
        self.lm_head = nn.Linear(3 * 6, vocab)

    def forward(self, context, following):
        return F.cross_entropy(self.lm_head(self.wte(context).view(len(context), -1)), following)


torch.manual_seed(74)
net = NGram(len(stoi))
optimizer = optim.Adam(net.parameters(), lr=1.0)
for it, batch in enumerate(DataLoader(Stream(), batch_size=20), start=1):
    for group in optimizer.param_groups:
        group["lr"] = 0.04 * (it / 8) if it < 8 else 0.04
    loss = net(*batch)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=True)
print(f"iter {it}: loss {loss.item()}")
