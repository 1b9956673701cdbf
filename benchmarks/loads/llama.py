"""A small Llama from transformers, with random weights. It saves them and the prompt for the port."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
sizes = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 112, "num_hidden_layers": 2}
model = LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.05))
for name, weight in model.named_parameters():
    if "norm" in name:
        weight.data += 0.1 * torch.randn_like(weight)
tokens = torch.randint(96, (2, 12))
torch.save((model.state_dict(), tokens), "weights.pt")
with torch.no_grad():
    logits = model.eval()(tokens).logits
torch.save(logits, "logits.pt")
