import random

from torch import nn


def make_sentences(count):
    rng = random.Random(45)
    sentences = [[rng.randint(1, 19) for _ in range(rng.randint(3, 8))] for _ in range(count)]
    return [(words, [word % 3 for word in words]) for words in sentences]


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 6, padding_idx=0)
        self.context = nn.Conv1d(6, 3, 3, padding=1)

    def forward(self, words):
        return self.context(self.embed(words).transpose(1, 2))
