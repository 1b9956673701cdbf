import torch

torch.manual_seed(0)
net = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.05)
measured = torch.linspace(0, 0.3, 6)[:, None]
points = torch.linspace(0, 0.9, 20)[:, None].requires_grad_()
for step in range(8):
    fit = (net(measured) - measured.neg().exp()).square().mean()
    u = net(points)
    (slope,) = torch.autograd.grad(u.sum(), points, create_graph=True)
    optimizer.zero_grad()
    (fit + (slope + u).square().mean()).backward()
    optimizer.step()
