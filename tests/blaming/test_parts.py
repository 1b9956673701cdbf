"""The search, and the changes that it searches, without any training."""

import math
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twinrun.blaming.search import minimise
from twinrun.checkout.changes import Changes
from twinrun.checkout.variant import of_commands


@given(data=st.data(), count=st.integers(1, 200))
def test_the_search_finds_every_culprit_in_few_tests(data, count):
    culprits = data.draw(st.sets(st.integers(0, count - 1), min_size=1, max_size=4))
    asked = set()
    assert minimise(range(count), lambda undone: asked.add(undone) or culprits <= undone) == sorted(culprits)
    assert len(asked - {frozenset()}) <= len(culprits) * (2 * math.ceil(math.log2(count)) + 1) + 1


@given(order=st.permutations(range(24)))
def test_changes_that_run_only_together_are_not_blamed_for_it(order):
    culprit, definition, use, *renamings = order[:7]

    def trains_as_a(undone):
        half_renamed = any((a in undone) != (b in undone) for a, b in (renamings[:2], renamings[2:]))
        return None if half_renamed or (definition in undone and use not in undone) else culprit in undone

    assert minimise(range(24), trains_as_a) == [culprit]


TEXTS = st.lists(st.sampled_from(["a = 1\n", "a = 2\n", "  b\r\n", "\n", "é\x0c\n", "pass"]), max_size=9).map("".join)


@settings(max_examples=60)
@given(data=st.data(), a=TEXTS, b=TEXTS)
def test_git_applies_the_patch_and_gets_what_the_trial_ran(data, a, b):
    Path("a.py").write_bytes(a.encode())
    (file := Path("b b.py").resolve()).write_bytes(b.encode())
    changes = Changes(*of_commands("a.py", "b b.py"))
    edits = [edit for change in changes.all for edit in change]
    assert changes.undoing(set(edits)).read(file) == a.encode()

    undone = {edit for edit in edits if data.draw(st.booleans())}
    tried = changes.undoing(undone).read(file)
    if patch := changes.patch(undone):
        subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch.encode(), check=True)
    assert file.read_bytes() == tried


@pytest.mark.parametrize(
    ("a", "b", "names"),
    [
        ("--lr 0.1 --amp", "--amp --lr=0.1", []),
        ("--lr 0.1 --sizes 4 8 --shift -1", "--lr 0.2 --sizes 4 9 --shift -2", ["--lr", "--sizes", "--shift"]),
        ("in.csv --amp opt.lr=1", "other.csv +opt.decay=2 opt.lr=1", ["argument 1", "--amp", "opt.decay"]),
    ],
)
def test_arguments_are_matched_by_name(a, b, names):
    Path("t.py").touch()
    changes = Changes(*of_commands(f"X=1 Y=2 t.py {a}", f"Y=2 Z=3 t.py {b}"))
    assert [edit.name for (edit,) in changes.all] == [*names, "X", "Z"]
    undone = changes.undoing({edit for (edit,) in changes.all}).command
    assert undone.environment == {"X": "1", "Y": "2"}
    assert undone.arguments == ["t.py", *(a if names else b).split()]


def test_two_folders_and_two_configs_are_compared_by_their_lines():
    for name, text in {"old/t.py": "", "new/t.py": "", "old/lib/m.py": "1\n", "new/lib/m.py": "2\n"}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    Path("a.yaml").write_text("lr: 1\n")
    Path("b.yaml").write_text("lr: 2\n")
    changes = Changes(*of_commands("old/t.py --config a.yaml", "new/t.py --config b.yaml"))
    assert sorted(changes.name(edit.file) for (edit,) in changes.all) == ["b.yaml", "new/lib/m.py"]
