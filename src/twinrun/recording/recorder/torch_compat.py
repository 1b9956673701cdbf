"""Every private torch API that the recorder uses. tests/recording/test_torch_compat.py fails when torch changes one."""

import inspect
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from types import CodeType, FrameType
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map_only as tree_map_only

DYNAMO = "torch._dynamo"  # every optimizer imports it, which takes as long as torch itself
FSDP = "torch.distributed.fsdp"
_RUN_BACKWARD = torch.autograd.graph._engine_run_backward.__code__
_OVERWRITES = {"copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "random_", "exponential_"}
_UNDECLARED_WRITERS = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"}  # of the running statistics

outside_transforms = torch._C._DisableFuncTorch  # a context in which torch.func wraps no result
transforms_are_active = torch._C._are_functorch_transforms_active
without_function_modes = torch._C.DisableTorchFunction
without_dispatch_modes = _disable_current_modes
push_mode = torch._C._push_on_torch_function_stack
divide_each = torch._foreach_div
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor


@contextmanager
def unobserved() -> Iterator[None]:
    """For the recorder's own operations on plain tensors, which would be many times slower under its modes."""
    with without_function_modes(), torch._C._DisableTorchDispatch():
        yield


def loader_iterator() -> type:
    return torch.utils.data.dataloader._BaseDataLoaderIter


def checkpoint_generator() -> str:
    """Name the generator in torch.utils.checkpoint that waits while a block that is not reentrant runs.

    Torch 2.14 renamed it, and left an unused function under the old name. So it is found by what it is.
    """
    for name, function in vars(torch.utils.checkpoint).items():
        if inspect.isgeneratorfunction(function) and "preserve_rng_state" in inspect.signature(function).parameters:
            return name
    raise LookupError(f"torch {torch.__version__} runs them in an unknown way")


def uncompiled() -> ExitStack:
    """Run compiled code as plain Python from now on, until the result is closed."""
    undo = ExitStack()
    if hasattr(torch.compiler, "set_stance"):
        undo.enter_context(torch.compiler.set_stance("force_eager"))
    else:  # before torch 2.6. Compiled code switches Dynamo on by passing this function a callback
        frames: Any = torch._dynamo.eval_frame
        name = "_maybe_set_eval_frame" if hasattr(frames, "_maybe_set_eval_frame") else "set_eval_frame"
        undo.callback(setattr, frames, name, getattr(frames, name))
        setattr(frames, name, lambda callback: None)
    return undo


def pop_mode(mode: TorchFunctionMode) -> bool:
    """Take a mode off this thread's stack if it is on top, and say whether it was."""
    depth = torch._C._len_torch_function_stack()
    on_top = depth > 0 and torch._C._get_function_stack_at(depth - 1) is mode
    if on_top:
        torch._C._pop_torch_function_stack()
    return on_top


def remove_mode(mode: TorchFunctionMode) -> None:
    """Take a mode off this thread's stack, wherever in it it is."""
    stack = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())]
    for other in reversed(stack):
        if other is not mode:
            push_mode(other)


def unwrap(tensor: Tensor) -> Tensor:
    """Return the real tensor behind one of torch.func's."""
    while _is_wrapped(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def is_slice_of_graph(tensor: Tensor) -> bool:
    """Whether a tensor is a view of one that needs a gradient."""
    return tensor._base is not None and tensor._base.requires_grad


def has_lost_cuda() -> bool:
    """Whether this is a fork of a process that had asked for CUDA, after which the fork cannot use it."""
    return bool(torch.cuda._is_in_bad_fork())


def is_fake(tensor: Tensor) -> bool:
    return isinstance(tensor, FakeTensor)


def is_being_traced() -> bool:
    """Whether make_fx or a fake mode would take the recorder's own operations for the script's."""
    keys = torch._C._TorchDispatchModeKey
    return torch._C._len_torch_dispatch_stack() > 0 and any(map(torch._C._get_dispatch_mode, (keys.PROXY, keys.FAKE)))


def is_being_scripted() -> bool:
    """Whether TorchScript's tracer is at work."""
    return bool(torch._C._is_tracing())


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors into one vector, in a single call."""
    return torch._C._nn.flatten_dense_tensors(list(tensors))


def children_of(module: nn.Module) -> dict[str, nn.Module | None]:
    """These three are the module's own tables, which stay current. The public iterators cost ten times as much."""
    return module._modules


def parameters_of(module: nn.Module) -> dict[str, Any]:
    return module._parameters


def buffers_of(module: nn.Module) -> dict[str, Any]:
    return module._buffers


def is_compiled(module: nn.Module) -> bool:
    return module._compiled_call_impl is not None or "_orig_mod" in module._modules


def name_in_parent(name: str) -> str:
    """torch.compile keeps the user's module under a name of its own."""
    return "" if name == "_orig_mod" else name


def without_compiler_prefix(dotted: str) -> str:
    return ".".join(filter(None, map(name_in_parent, dotted.split("."))))


def version_of(tensor: Tensor) -> int:
    """Torch counts the writes to a tensor, unless it was made in inference mode."""
    return 0 if tensor.is_inference() else tensor._version


def scale_of(scaler: Any) -> Tensor:
    """A GradScaler's public `get_scale` waits for the device."""
    return scaler._scale  # type: ignore[no-any-return]


def fsdp_methods(package: Any) -> list[tuple[type, str]]:
    """Return where FSDP2 gathers a weight, and where it wraps a block's inputs."""
    group = package._fully_shard._fsdp_param_group
    return [(group.FSDPParam, "to_unsharded"), (group.FSDPParamGroup, "_register_post_backward_hook")]


def batches_yielded(iterator: Any) -> int:
    return int(iterator._num_yielded)


class DispatchMode(TorchDispatchMode):
    supports_higher_order_operators = True  # such as flex_attention and torch.cond

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """By default a mode imports Dynamo to hide from it, which takes seconds."""
        return False

    def leave(self) -> None:
        """While a mode handles an operation, torch has taken it off the stack already."""
        depth = torch._C._len_torch_dispatch_stack()
        if depth and torch._C._get_dispatch_stack_at(depth - 1) is self:
            self.__exit__(None, None, None)


@dataclass(frozen=True)
class Schema:
    name: str
    defaults: dict[str, Any]  # of all arguments, in their order
    keywords: list[str]  # the arguments that can only be given by name
    written: list[str]  # those that it changes in place
    outs: list[str]  # those of them that only take its results
    unread: list[str]  # those of which it takes at most the shape
    is_random: bool
    is_torchs_own: bool  # else it may have side effects, or take its operands' types on trust
    changes_only_views: bool
    leaves_result_unset: bool

    def operands(self, arguments: dict[str, Any]) -> list[Tensor]:
        """Return the tensors whose values a call reads."""
        read = [value for name, value in arguments.items() if name not in self.unread]
        return [leaf for leaf in tree_leaves(read) if isinstance(leaf, Tensor)]


@cache
def schema_of(operation: Any) -> Schema:
    """Describe an operator."""
    namespace, _, name = operation._schema.name.partition("::")
    arguments = operation._schema.arguments
    written = [argument.name for argument in arguments if argument.alias_info and argument.alias_info.is_write]
    keywords = [argument.name for argument in arguments if argument.kwarg_only]
    outs = [own for own in written if own in keywords]
    if name in _UNDECLARED_WRITERS:
        written += ["running_mean", "running_var"]
    takes_only_shape = name in _OVERWRITES or name.endswith("_like") or name.startswith("new_")
    return Schema(
        name=name,
        defaults={argument.name: argument.default_value for argument in arguments},
        keywords=keywords,
        written=written,
        outs=outs,
        unread=[*outs, "self"] if takes_only_shape else outs,
        is_random=torch.Tag.nondeterministic_seeded in operation.tags,
        is_torchs_own=namespace == "aten",
        changes_only_views=operation.is_view or torch.Tag.inplace_view in operation.tags,
        leaves_result_unset=namespace == "aten" and name.removeprefix("new_").startswith("empty"),
    )


def is_higher_order(operation: Any) -> bool:
    """Whether an operator takes functions, and has no schema."""
    return isinstance(operation, torch._ops.HigherOrderOperator)


def latest_backward_node() -> int:
    """Autograd numbers its nodes. It makes an operation's node just before a dispatch mode sees the operation."""
    return torch._C._autograd._get_sequence_nr() - 1


def running_backward_node() -> Any:
    return torch._C._current_autograd_node()


def custom_backward_of(node: Any) -> CodeType | None:
    """Return the code of a node's backward function, if that is written in Python."""
    function = getattr(getattr(node, "_forward_cls", None), "backward", None)
    return getattr(inspect.unwrap(function), "__code__", None) if function else None


def lines_within_backward(frame: FrameType) -> Iterator[tuple[str, int]]:
    """Yield the file and line of each frame that autograd's engine has called, innermost first."""
    for outer, line in traceback.walk_stack(frame):
        if outer.f_code is _RUN_BACKWARD:
            return
        yield outer.f_code.co_filename, line


def python_function_of(operation: Any) -> Any:
    """Return the function from which `torch.library.custom_op` has made an operator, if it has."""
    return getattr(torch._library.custom_ops.OPDEFS.get(operation._schema.name), "_init_fn", None)


def wait_for_collective(operation: Any, result: Any) -> None:
    """A collective returns at once, and fills its tensors later. All ranks make it, so each may wait for it."""
    if operation._schema.name.startswith(("c10d::all", "c10d::_all", "c10d::reduce", "c10d::broadcast")):
        for work in (leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.ScriptObject)):
            torch.distributed.Work.unbox(work).wait()


def number_of(node: Any) -> int:
    return int(node._sequence_nr())


def running_modules(frame: FrameType) -> list[nn.Module]:
    """Return the modules whose calls lead to a frame, innermost first."""
    code = nn.Module._call_impl.__code__
    modules = []
    outer: FrameType | None = frame
    while outer:
        if outer.f_code is code:
            modules.append(outer.f_locals["self"])
        outer = outer.f_back
    return modules
