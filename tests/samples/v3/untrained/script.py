import torch

torch.manual_seed(0)
print(torch.nn.Linear(2, 3)(torch.randn(2)).softmax(0).tolist())
