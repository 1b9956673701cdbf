"""What counts as rounding between two tensors."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from twinrun.stored.gaps import measure

SHAPES = st.lists(st.integers(1, 40), min_size=0, max_size=3)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@settings(max_examples=50)
@given(SHAPES, st.integers(0, 99), st.integers(-20, 20))
def test_a_last_place_is_rounding_and_one_bad_value_among_those_is_not(shape, seed, power):
    a = noise(*shape, seed=seed) * 10.0**power
    b = a.nextafter(torch.tensor(math.inf))
    is_whole = 5 <= power <= 7  # neighbours there may be whole numbers, which must be equal
    assert is_whole or measure(a, b).verdict == "rounding"
    b.view(-1)[seed % b.numel()] += 0.01 * 10.0**power
    assert measure(a, b).verdict == measure(b, a).verdict == "different"


def test_a_product_summed_in_another_order_is_rounding():
    x = noise(3000, 64)
    w = noise(64, 200, seed=1)
    assert measure(x @ w, x.flip(1) @ w.flip(0)).verdict == "rounding"


def test_the_gap_is_measured_over_all_blocks():
    a = torch.ones(700_000)
    b = a.clone()
    a[0] = b[0] = 8
    b[-1] = 3
    gap = measure(a, b)
    assert (gap.verdict, gap.unequal, gap.max_abs, gap.max_rel) == ("different", 1, 2, 0.25)


def test_neither_a_mask_nor_a_large_column_hides_a_difference():
    a = noise(100, 20)
    a[:, 1:] = -1e9
    b = a.clone()
    b[5, 0] += 0.1
    assert measure(a, b, rounding=1e-4).verdict == "different"
    assert measure(a.flatten(), b.flatten(), rounding=1e-4).verdict == "different"
    b[:, 1:] *= 1 + 1e-6
    assert measure(a, b, rounding=1e-4).verdict == "different"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (torch.tensor([2**60]), torch.tensor([2**60 + 1])),
        (torch.tensor([-1], dtype=torch.int8), torch.tensor([255], dtype=torch.uint8)),
        (torch.tensor([1]), torch.tensor([1.0000001])),
        (torch.tensor([1e6, 2e6]), torch.tensor([1e6, 2e6 + 1])),
        (torch.tensor([0.3, 1e6]).double(), torch.tensor([0.3, 1e6 + 1]).double()),
        (torch.tensor([math.nan, 1]), torch.tensor([1, math.nan])),
        (torch.tensor([math.inf]), torch.tensor([-math.inf])),
        (torch.tensor([1e308], dtype=torch.float64), torch.tensor([-1e308], dtype=torch.float64)),
        (torch.tensor([1e5, 0.1]), torch.tensor([1e5, 0.1]).half()),
    ],
)
def test_whole_numbers_and_the_places_of_nan_and_infinity_must_be_equal(a, b):
    assert measure(a, b, rounding=0.01).verdict == "different"
    assert measure(a, a.clone()).verdict == "identical"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn])
@pytest.mark.since_torch("2.6")
def test_only_an_exact_cast_is_rounding(dtype):
    a = noise(50, 50)
    assert measure(a, a.to(dtype)).verdict == measure(a.to(dtype), a).verdict == "rounding"
    assert measure(a.to(dtype), a.to(dtype)).verdict == "identical"
    assert measure(a, (a + 1e-4).to(dtype)).verdict == "different"
    assert measure(a.to(dtype), (a + 1e-4).to(dtype)).verdict == "different"


def test_an_untrained_scale_is_no_cast_of_a_trained_one():
    assert measure(1 + 1e-4 * noise(16), torch.ones(16)).verdict == "different"


def test_rounding_tips_a_few_printed_digits_and_a_change_tips_many():
    a = noise(20_000).double()
    printed = a.round(decimals=3)
    drifted = (a + 1e-6 * noise(20_000, seed=1)).round(decimals=3)
    assert measure(printed, drifted, rounding=1e-5).verdict == "rounding"
    assert measure(printed, drifted).verdict == "different"
    assert measure(printed, (a + 5e-4).round(decimals=3), rounding=1e-5).verdict == "different"
