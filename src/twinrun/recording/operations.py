"""What the recorder and the diagnosis both need to know about torch's functions."""

from typing import Any

PICK = "pick"  # stands for taking one of an operation's several results
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def short_name(name: str) -> str:
    """Return 'add' for torch.Tensor.__add__, and 'T' for torch.Tensor.T.__get__."""
    last = name.removesuffix(".__get__").removesuffix(".__set__").rpartition(".")[2]
    return last.strip("_") if last.startswith("__") else last


def is_loss(name: str) -> bool:
    return name.endswith("_loss") or "cross_entropy" in name or name == "kl_div"


def has_dropout(name: str) -> bool:
    return "dropout" in name or name in (*_RECURRENT, "multi_head_attention_forward", "scaled_dot_product_attention")


def find_dropout(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[int | str, float, bool]:
    """Return where an operation takes its dropout rate, the rate, and whether it is in training mode."""
    place: int | str
    if name in _RECURRENT:
        place = 5 if isinstance(args[3], bool) else 6  # a packed sequence adds an argument
        return place, float(args[place]), bool(args[place + 1])
    place = {"multi_head_attention_forward": 10, "scaled_dot_product_attention": 4}.get(name, 1)
    if len(args) > place:
        rate = args[place]
    else:
        place = "p" if "dropout" in name else "dropout_p"
        rate = kwargs.get(place, 0.0)
    positional = args[2] if "dropout" in name and len(args) > 2 else True
    return place, rate if isinstance(rate, float | int) else 0.0, bool(kwargs.get("training", positional))
