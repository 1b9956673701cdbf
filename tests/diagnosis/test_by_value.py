"""Matching, the walk and transplants, on tapes that are built by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from twinrun.diagnosis.by_value.explain import Comparison
from twinrun.diagnosis.by_value.matching import Run
from twinrun.diagnosis.facts import Fact
from twinrun.diagnosis.findings import Operation
from twinrun.diagnosis.hunks import hunks_that_ran, with_hunk
from twinrun.diagnosis.windows import windows_of
from twinrun.recording.tape import READ, Entry, Moment, Tape

X = np.random.default_rng(0).standard_normal((6, 5)).astype(np.float32)
STEPS = {
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "exp": np.exp,
    "halve": lambda x: x / 2,
    "double": lambda x: x * 2,
    "t": np.transpose,
}


def tape_of(*names, given=None, start=X):
    """Apply one step on each line. `given` replaces results by their serial number, as a transplant does."""
    tape = Tape()
    values = start
    position = add(tape, values, "", [], line=0)
    for line, name in enumerate(names, start=1):
        values = STEPS[name](values)
        values = (given or {}).get(line, values).reshape(values.shape)
        position = add(tape, values, name, [position], line)
    tape.marks["result"] = [add(tape, values, READ, [position], line=0)]
    return tape


def add(tape, values, operation, inputs, line):
    entry = Entry(operation, inputs, [], "", f"s.py:{line}", serial=line or -1, rearranges=operation in (READ, "t"))
    entry.take_array(values, whole=True)
    return tape.add(entry)


def causes(a, b, rerun):
    comparison = Comparison.of(tape_of(*a), tape_of(*b), step=0, of_results=True)
    comparison.rerun = rerun
    return [(fact.places[0][1], fact.confirmed) for fact in comparison.causes()]


def honest(names):
    return lambda given: tape_of(*names, given=given)


@pytest.mark.parametrize(
    ("values", "is_shared"),
    [
        (X, True),
        (X * (1 + 1e-6), True),
        (X.T, True),
        (X[2:5], True),
        (X * 1.001, False),
        (X[::-1], False),
        (np.where(np.arange(6)[:, None] == 3, np.nan, X), False),
    ],
    ids=["equal", "rounded", "transposed", "some rows", "scaled", "shuffled", "a row of NaN"],
)
def test_a_value_is_shared_in_any_layout_and_by_whole_rows(values, is_shared):
    _, b = Run.pair(tape_of(), tape_of(start=values.astype(np.float32)))
    assert b.is_shared(0) == is_shared


@given(before=st.integers(0, 2), after=st.integers(0, 2))
def test_the_walk_passes_over_respellings_on_both_sides_of_a_fault(before, after):
    respelling = ("halve", "double")
    b = (*respelling * before, "cos", *respelling * after, "tanh")
    assert causes(("sin", "tanh"), b, honest(b)) == [(f"s.py:{2 * before + 1}", True)]


def test_a_respelling_alone_has_no_cause():
    b = ("t", "halve", "double", "t", "sin")
    assert causes(("sin",), b, honest(b)) == []


def test_a_second_fault_is_found_behind_the_first():
    b = ("cos", "tanh", "halve", "sin", "exp")
    assert causes(("sin", "tanh", "halve", "cos", "exp"), b, honest(b)) == [("s.py:1", True), ("s.py:4", True)]


def test_a_transplant_that_changes_nothing_confirms_nothing():
    b = ("cos", "tanh")
    assert causes(("sin", "tanh"), b, lambda given: tape_of(*b)) == [("s.py:1", False)]


def test_nor_does_a_rerun_that_ends_without_a_result():
    assert causes(("sin", "tanh"), ("cos", "tanh"), lambda given: Tape()) == [("s.py:1", False)]


def test_without_a_rerun_a_cause_is_neither_confirmed_nor_refuted():
    assert causes(("sin", "tanh"), ("cos", "tanh"), lambda given: None) == [("s.py:1", None)]


def moments(lengths, size=4):
    return [Moment("s.py:1@0", "float32", size, length, 0.0, length) for length in lengths]


@given(place=st.integers(2, 49))
def test_a_window_ends_with_the_first_moment_that_differs(place):
    lengths = [1.0 + number for number in range(50)]
    other = [length * (1.01 if number >= place else 1 + 1e-7) for number, length in enumerate(lengths)]
    assert windows_of(moments(lengths), moments(other, size=1)) == ((place - 1, place + 1),) * 2
    assert windows_of(moments(lengths), moments(lengths)) is None


def test_a_hunk_counts_only_if_no_other_one_ran():
    def version(name, rate, unused, ran):
        lines = [f"rate = {rate}\n", "# a comment\n", "def spare():\n", f"    return {unused}\n"]
        return Tape(files={name: lines}, sources={f"{name}:{line}": "" for line in ran})

    first = [("A", "a.py:1"), ("B", "b.py:1")]
    assert hunks_that_ran(version("a.py", 1, 1, [1, 3]), version("b.py", 2, 2, [1, 3])) == [first]
    several = hunks_that_ran(version("a.py", 1, 1, [1, 4]), version("b.py", 2, 2, [1, 3]))
    assert len(several) == 2

    def named(*lines, by_value=True):
        operation = Operation("add()", "mul()", [], None, None) if by_value else None
        fact = Fact("architecture", 1, "", [("B", f"b.py:{line}") for line in lines], operation=operation)
        return [line for side, line in with_hunk(fact, several).places if side == "B"]

    assert named(3) == ["b.py:3", "b.py:1"]  # the last change above it
    assert named(3, 2, 4)[:2] == ["b.py:3", "b.py:4"]  # one that it names anyway
    assert named(3, by_value=False) == ["b.py:3"]  # the records name their own settings
    assert named(4, 3) == ["b.py:4", "b.py:3"]
