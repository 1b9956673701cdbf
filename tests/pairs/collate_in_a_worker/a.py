import torch
from sentences import Tagger, make_sentences
from torch.nn.functional import cross_entropy


def pad(rows, fill):
    width = max(map(len, rows))
    return torch.tensor([row + [fill] * (width - len(row)) for row in rows])


def main():
    examples = make_sentences(60)
    torch.manual_seed(45)
    model = Tagger()
    opt = torch.optim.Adam(model.parameters(), lr=0.02)
    groups = [examples[i : i + 10] for i in range(0, 60, 10)]
    batches = [(pad([e[0] for e in group], 0), pad([e[1] for e in group], -100)) for group in groups]
    for words, tags in batches * 3:
        opt.zero_grad()
        loss = cross_entropy(model(words), tags)
        loss.backward()
        opt.step()
    print("loss", loss.item())


if __name__ == "__main__":
    main()
