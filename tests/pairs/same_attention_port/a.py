import torch
import torch.nn as nn

torch.manual_seed(0)
WIDTH, HEADS = 16, 4
SHAPES = {
    "self_attn.in_proj_weight": (48, 16),
    "self_attn.in_proj_bias": (48,),
    "self_attn.out_proj.weight": (16, 16),
    "self_attn.out_proj.bias": (16,),
    "linear1.weight": (32, 16),
    "linear1.bias": (32,),
    "linear2.weight": (16, 32),
    "linear2.bias": (16,),
    "norm1.weight": (16,),
    "norm1.bias": (16,),
    "norm2.weight": (16,),
    "norm2.bias": (16,),
}
g = torch.Generator().manual_seed(7)
checkpoint = {name: 0.4 * torch.randn(shape, generator=g) for name, shape in SHAPES.items()}
x = torch.randn(3, 9, WIDTH, generator=g)
lengths = torch.tensor([9, 5, 7])
padding = torch.arange(9)[None] >= lengths[:, None]

layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 32, dropout=0.0, batch_first=True, norm_first=True)
layer.load_state_dict(checkpoint)
layer.eval()
with torch.no_grad():
    y = layer(x, src_key_padding_mask=padding)
kept = y[~padding]
print(f"output mean {kept.mean():.4f} std {kept.std():.4f}")
print("first token", kept[0].tolist())
