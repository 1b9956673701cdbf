"""Pairs of scripts with their right diagnosis. The causes are model-labelled; the step numbers are measured.

`make test` runs a quick subset, and `make test-all ARGS=tests/diagnosis/test_pairs.py` all of them.
"""

import json
import shutil

import pytest
from conftest import ROOT

QUICK = {"c06", "c11"}
PAIRS = [
    pytest.param(
        path.parent, id=path.parent.name, marks=[] if path.parent.name[:3] in QUICK else pytest.mark.exhaustive
    )
    for path in sorted(ROOT.glob("tests/pairs/*/expected.json"))
]


@pytest.mark.parametrize("pair", PAIRS)
def test_the_diagnosis_is_right(cli, pair):
    expected = json.loads((pair / "expected.json").read_text())
    for script in pair.glob("*.py"):
        shutil.copy(script, script.name)
    outcome = cli("diff", "a.py", "b.py", "--json")
    assert outcome.status == int(expected["verdict"] == "different"), outcome
    found = outcome.json
    assert {key: found[key] for key in ("verdict", "first_divergent_step", "steps")}.items() <= expected.items()
    accepted = [sorted(kinds) for kinds in (expected["causes"], *expected.get("also_accepted", []))]
    assert sorted(cause["kind"] for cause in found["causes"]) in accepted
    assert all(cause["where"] for cause in found["causes"])
