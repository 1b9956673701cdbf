import bisect

import torch
import torch.nn as nn


class StaircaseSchedule:
    def __init__(self, opt, drops, factor):
        self.opt, self.drops, self.factor = opt, sorted(drops), factor
        self.initial = [group["lr"] for group in opt.param_groups]

    def drops_so_far(self, epoch):
        return bisect.bisect_right(self.drops, epoch + 1)

    def begin_epoch(self, epoch):
        for group, base in zip(self.opt.param_groups, self.initial):
            group["lr"] = base * self.factor ** self.drops_so_far(epoch)


def smoothed_cross_entropy(scores, labels, smoothing=0.0):
    logp = scores - scores.logsumexp(dim=-1, keepdim=True)
    picked = logp.gather(-1, labels[:, None]).squeeze(-1)
    return -((1 - smoothing) * picked + smoothing * logp.mean(-1)).mean()


def train_one_epoch(net, opt, inputs, labels, gen):
    net.train()
    order = torch.randperm(len(inputs), generator=gen)
    for xb, yb in zip(inputs[order].split(32), labels[order].split(32)):
        opt.zero_grad()
        smoothed_cross_entropy(net(xb), yb).backward()
        opt.step()


@torch.no_grad()
def validate(net, inputs, labels):
    net.eval()
    return smoothed_cross_entropy(net(inputs), labels).item()


def main():
    torch.manual_seed(14)
    means = torch.randn(8, 16)
    labels = torch.randint(8, (1000,))
    inputs = means[labels] + torch.randn(1000, 16) * 1.6
    net = nn.Sequential(
        nn.Linear(16, 48), nn.BatchNorm1d(48), nn.ReLU(), nn.Linear(48, 48), nn.ReLU(), nn.Linear(48, 8)
    )
    opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, weight_decay=0.0005)
    schedule = StaircaseSchedule(opt, drops=[24, 32], factor=0.1)
    gen = torch.Generator().manual_seed(0)
    for epoch in range(36):
        schedule.begin_epoch(epoch)
        train_one_epoch(net, opt, inputs[:800], labels[:800], gen)
        if (epoch + 1) % 12 == 0:
            print(f"epoch {epoch + 1} test loss {validate(net, inputs[800:], labels[800:]):.4f}")


if __name__ == "__main__":
    main()
