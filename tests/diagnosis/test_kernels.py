"""Custom kernels and backward functions are places of their own."""

import ctypes
import importlib.util
import subprocess
import threading
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

import twinrun

X = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))
TRITON = """import torch, triton, triton.language as tl
@triton.jit
def scale(x_at, y_at, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)
    tl.store(y_at + places, tl.load(x_at + places) * 3 / FACTOR)
def launched(x):
    y = torch.empty_like(x)
    scale[(1,)](x, y, BLOCK=32)
    return y
x = torch.linspace(0, 1, 32)
print(KERNEL(x.sin()).cos())
"""


def texts(found, side="B"):
    return [line.text for line in found.causes[0].lines if line.side == side]


def test_a_kernel_in_c_that_writes_through_a_pointer_is_named_at_its_launch():
    Path("k.c").write_text("void triple(float *x, float *y, int n) { while (n--) y[n] = 3 * x[n]; }")
    subprocess.run(["gcc", "-shared", "-fPIC", "k.c", "-o", "k.so"], check=True)
    triple = ctypes.CDLL(Path("k.so").absolute()).triple

    def in_c(x):
        x = x.sin()
        y = torch.empty_like(x)
        triple(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()), x.numel())
        return y.cos()

    twinrun.assert_same(lambda x: (x.sin() / 2 * 6).cos(), in_c, X)
    found = twinrun.diff(lambda x: (x.sin() * 2).cos(), in_c, args=(X,))
    assert (texts(found)[0].startswith("triple("), found.causes[0].confirmed) == (True, True)


@torch.library.custom_op("twinrun_tests::squared", mutates_args=())
def squared(x: torch.Tensor) -> torch.Tensor:
    return x * x * 1.001


def test_a_custom_operator_is_one_operation_with_a_shadow():
    half = X.bfloat16()
    assert (
        twinrun.diff(lambda x: (x / 3 * 3.003 * x).sin(), lambda x: squared(x).sin(), args=(half,)).verdict
        == "rounding"
    )
    found = twinrun.diff(lambda x: (x / 3 * 3 * x).sin(), lambda x: squared(x).sin(), args=(half,))
    assert (found.causes[0].operation.b, found.causes[0].confirmed) == ("squared()", True)
    assert "squared(x).sin()" in texts(found)[0]
    assert texts(found)[1].startswith("def squared(")


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore")
@pytest.mark.since_torch("2.9")
def test_flex_attention_and_cond_are_one_operation_each():
    from torch.nn.attention import flex_attention as flex

    q = X.view(1, 2, 2, 8)

    def flexed(q):
        return flex.flex_attention(q, q, q, score_mod=lambda score, *places: 2 * score).sin()

    found = twinrun.diff(lambda q: F.scaled_dot_product_attention(q, q, q).sin(), flexed, args=(q,))
    assert found.causes[0].operation.b.startswith("flex_attention(")
    assert "flex.flex_attention" in texts(found)[0]
    found = twinrun.diff(lambda q: flex.flex_attention(q, q, q).sin(), flexed, args=(q,))
    assert found.causes[0].message.startswith("Both launch flex_attention(), and its code differs.")

    def branched(x):
        return torch.cond(x.sum() < 99, lambda x: x.cos(), lambda x: x.sin(), (x,)).exp()

    twinrun.assert_same(lambda x: (x.cos() / 3 * 3).exp(), branched, X)
    assert "torch.cond" in texts(twinrun.diff(lambda x: x.sin().exp(), branched, args=(X,)))[0]


@pytest.mark.exhaustive
@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="no Triton")
def test_a_triton_launch_names_the_kernel_too(cli, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    Path("a.py").write_text(TRITON.replace("FACTOR", "3").replace("KERNEL", "torch.clone"))
    Path("b.py").write_text(TRITON.replace("FACTOR", "2").replace("KERNEL", "launched"))
    (cause,) = cli("diff", "a.py", "b.py", "--json").json["causes"]
    assert (cause["where"][:2], cause["confirmed"]) == (["b.py:8", "b.py:3"], True)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, gradient):
        recomputed = context.saved_tensors[0].neg().exp().log().neg()
        return gradient[0] * 2 * recomputed


def in_another_thread(run_backward):
    """As on CUDA: the thread has the dispatch modes, and no frame of the user's."""

    def run(*args, **kwargs):
        scope = {"modes": _get_current_dispatch_mode_stack(), "torch": torch, "work": run_backward}
        scope |= {"args": args, "kwargs": kwargs}
        code = "for mode in modes: torch._C._push_on_torch_dispatch_stack(mode)\nwork(*args, **kwargs)\n"
        code += "for mode in modes: torch._C._pop_torch_dispatch_stack(None)"
        thread = threading.Thread(target=exec, args=(code, scope))
        thread.start()
        thread.join()

    return run


@pytest.mark.parametrize("threaded", [False, True])
def test_in_a_custom_backward_the_line_that_takes_the_gradient_is_named(monkeypatch, threaded):
    if threaded:
        monkeypatch.setattr(
            "torch.autograd._engine_run_backward", in_another_thread(torch.autograd._engine_run_backward)
        )
    found = twinrun.diff(lambda x: x.square().cos(), lambda x: Square.apply(x).cos(), args=(X,), backward=True)
    assert texts(found)[0] == "return gradient[0] * 2 * recomputed"
