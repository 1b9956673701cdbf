"""`twinrun.assert_same`."""

from collections.abc import Callable
from typing import Any

from twinrun.common.arguments import StrPath
from twinrun.diagnosis.functions import diff_functions, is_callable_side
from twinrun.diagnosis.precision_report import describe_precision
from twinrun.diagnosis.report import describe_causes
from twinrun.errors import TwinrunError


def assert_same(
    a: Callable[..., Any] | StrPath,
    b: Callable[..., Any] | StrPath,
    /,
    *args: Any,
    backward: bool = False,
    **kwargs: Any,
) -> None:
    """Call two modules, functions or ONNX files on the same arguments. If their results differ by more than rounding,
    raise AssertionError with the line at which they part. With `backward`, their gradients count too.

    Each is called a few times, from the same random state. Tensors, modules and generators are left as they were.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    if not (is_callable_side(a) and is_callable_side(b)):
        raise TwinrunError(
            "assert_same takes two modules, functions or ONNX files, and then their arguments. "
            "To compare two tensors, use torch.testing.assert_close."
        )
    diagnosis = diff_functions(a, b, args, kwargs, backward)
    if diagnosis.verdict == "different":
        blocks = [*describe_precision(diagnosis), *describe_causes(diagnosis.causes)]
        raise AssertionError("\n\n".join(["A and B differ by more than rounding.", *blocks]))
