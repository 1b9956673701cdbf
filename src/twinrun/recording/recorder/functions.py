"""What each of torch's functions means to the recorder."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any

from torch.overrides import resolve_name

from twinrun.recording.operations import has_dropout, short_name


class Role(Enum):
    IGNORE = auto()
    COMPUTE = auto()
    COPY = auto()
    DRAW = auto()
    READ = auto()
    BACKWARD = auto()
    GRADIENT = auto()
    HOOK = auto()


_DRAWS = {"rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like", "normal", "bernoulli"}
_DRAWS |= {"multinomial", "poisson", "random_", "uniform_", "normal_", "bernoulli_", "exponential_", "kaiming_uniform_"}
_READS = {"item", "tolist", "numpy", "__float__", "__int__", "__format__", "__repr__", "__array__", "__reduce_ex__"}
_READS |= {"untyped_storage"}  # all that torch.save shows of a plain tensor
_FACTS = {"size", "dim", "numel", "stride", "__len__", "__hash__", "data_ptr", "element_size", "__bool__", "__index__"}
_FACTS |= {"retain_grad"}
_IN_PLACE = {"__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__setitem__", "__set__"}
_PRODUCTS = {"linear", "matmul", "rmatmul", "mm", "mv", "bmm", "addmm", "einsum", "embedding", "conv1d", "conv2d"}
_WITH_GRADIENT_JUMP = (
    "relu",
    "max",
    "min",
    "abs",
    "clamp",
    "clip",
    "hard",
    "l1_loss",
    "margin",
    "hinge",
    "where",
    "topk",
    "sort",
)


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    short: str
    role: Role = Role.COMPUTE
    in_place: bool = False
    has_mode: bool = False  # it acts differently in training
    is_product: bool = False
    has_gradient_jump: bool = False  # its gradient jumps
    detaches: bool = False


@cache
def describe(func: Any) -> Function:
    if isinstance(func, str):  # one of the recorder's own stand-ins
        return Function(func, func)
    own = getattr(func, "__name__", "")
    name = resolve_name(func) or f"torch.{own}"
    short = short_name(name)
    if own in ("__get__", "__set__"):
        short = getattr(func.__self__, "__name__", short)
        followed = short in ("data", "T", "mT", "real", "imag")
        role = Role.GRADIENT if short == "grad" else Role.COMPUTE if followed else Role.IGNORE
    elif own in ("backward", "grad"):
        role = Role.BACKWARD
    elif own in ("register_hook", "register_post_accumulate_grad_hook"):
        role = Role.HOOK
    elif own in _DRAWS or own in _READS:
        role = Role.DRAW if own in _DRAWS else Role.READ
    elif own == "__deepcopy__":
        role = Role.COPY
    else:
        only_shape = own.endswith("_like") or own.startswith(("new_", "is_", "_set_", "_record_function"))
        role = Role.IGNORE if only_shape or own in _FACTS else Role.COMPUTE
    return Function(
        name,
        short,
        role,
        in_place=own in _IN_PLACE or (own.endswith("_") and not own.endswith("__") and own != "requires_grad_"),
        has_mode=has_dropout(short) or short in ("batch_norm", "instance_norm"),
        is_product=short in _PRODUCTS,
        detaches=short.rstrip("_") in ("detach", "data") and own != "__set__",
        has_gradient_jump="softm" not in short and any(word in short for word in _WITH_GRADIENT_JUMP),
    )
