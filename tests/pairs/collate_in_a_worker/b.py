import torch
from sentences import Tagger, make_sentences
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader


def collate(examples):
    words, tags = ([torch.tensor(row) for row in column] for column in zip(*examples))
    return {
        "words": pad_sequence(words, batch_first=True),
        "tags": pad_sequence(tags, batch_first=True, padding_value=-100),
    }


def main():
    examples = make_sentences(60)
    torch.manual_seed(45)
    model = Tagger()
    opt = torch.optim.Adam(model.parameters(), lr=0.02)
    loader = DataLoader(examples, batch_size=10, collate_fn=collate, num_workers=1, persistent_workers=True)
    for epoch in range(3):
        for batch in loader:
            loss = cross_entropy(model(batch["words"]), batch["tags"])
            loss.backward()
            opt.step()
            opt.zero_grad()
    print("loss", loss.item())


if __name__ == "__main__":
    main()
