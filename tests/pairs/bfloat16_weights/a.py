import torch
from torch import nn


class BagOfWords(nn.Module):
    def __init__(self, words, width):
        super().__init__()
        self.table = nn.Embedding(words, width, padding_idx=0)
        self.score = nn.Linear(width, 2)

    def forward(self, tokens):
        return self.score(self.table(tokens).mean(1))


torch.manual_seed(44)
documents = torch.randint(0, 30, (140, 9))
sentiment = ((documents >= 15).sum(1) > 4).long()
model = BagOfWords(30, 8)
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
for epoch in range(5):
    for tokens, label in zip(documents.split(20), sentiment.split(20)):
        loss = nn.functional.cross_entropy(model(tokens).float(), label)
        loss.backward()
        opt.step()
        opt.zero_grad()
print("loss", loss.item())
