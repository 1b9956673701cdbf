import torch

names = ["small", "big"]
print("It is", names[int(torch.tensor([0.25, 0.75]).argmax())])
