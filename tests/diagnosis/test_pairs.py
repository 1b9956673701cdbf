"""Pairs of scripts with their right diagnosis. The causes and lines are model-labelled; the step numbers are measured.

In expected.json, the first cause must name a line of `culprit` among its first two of that script. A pair without one
is known to name no line that one would edit, and is an expected failure. `confirmed` is what each cause says. `cold`
pairs need a new process for each run.
"""

import json
import re
import shutil
from contextlib import nullcontext

import lightning  # noqa: F401  (these two once here, and not in each fork)
import pytest
import sklearn.datasets  # noqa: F401
from conftest import ROOT
from diagnosis.forked import warm_starts

from twinrun.diagnosis.findings import KINDS

EXPECTED = {file.parent.name: json.loads(file.read_text()) for file in sorted(ROOT.glob("tests/pairs/*/expected.json"))}
QUICK = """
    bfloat16_weights convolution_as_matmul faithful_resume fold_number loader_in_a_leftover_loop loader_shifts_dropout
    mean_of_batch_means mean_over_rows_only model_made_before_the_seed momentum_and_skipped_tail no_grad_is_not_eval
    port_with_three_habits resumed_with_fresh_adam schedule_stepped_first causal_mask_missing sorted_rows_unshuffled
    subset_label_index temperature_left_out two_changed_defaults buffer_rearranged zeroed_per_epoch_and_broadcast
""".split()  # noqa: SIM905
# These may act on a score, a copy or a generator before the weights part.
ACT_WITHOUT_WEIGHTS = {"evaluation", "train_eval_mode", "weight_edit", "unseeded"}


def test_the_quick_pairs_have_every_kind():
    kinds = {kind for name in QUICK for kind in EXPECTED[name]["causes"]}
    assert set(KINDS) - kinds == {"replica_sync", "unexplained"}  # test_starting.py and test_verdicts.py have these


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.exhaustive] * (name not in QUICK)) for name in EXPECTED]
)
def test_the_diagnosis_is_right(cli, name):
    expected = EXPECTED[name]
    shutil.copytree(ROOT / "tests/pairs" / name, ".", dirs_exist_ok=True)
    with nullcontext() if expected.get("cold") else warm_starts():
        outcome = cli("diff", "a.py", "b.py", "--json")
    assert outcome.status == int(expected["verdict"] == "different"), outcome
    found = outcome.json
    assert {key: found[key] for key in ("verdict", "first_divergent_step", "steps")}.items() <= expected.items()
    accepted = [sorted(kinds) for kinds in (expected["causes"], *expected.get("also_accepted", []))]
    assert sorted(cause["kind"] for cause in found["causes"]) in accepted
    assert all(cause["where"] for cause in found["causes"])
    for script, lines in expected.get("culprit", {}).items():
        named = [where for where in found["causes"][0]["where"] if where.startswith(f"{script}:")]
        assert {f"{script}:{line}" for line in lines} & set(named[:2])
    if "nan_origin" in expected:
        assert found["non_finite"][1]["where"] == expected["nan_origin"]
    assert_consistent(found)
    assert [cause["confirmed"] for cause in found["causes"]] == expected.get("confirmed", [])
    if found["causes"] and "culprit" not in expected:
        pytest.xfail("it names no line that one would edit")


def assert_consistent(found):
    """No cause may contradict the runs."""
    parted = found["first_divergent_step"]
    for cause in found["causes"]:
        assert cause["step"] <= max(found["steps"]) + 1
        if parted is not None and cause["kind"] not in ACT_WITHOUT_WEIGHTS:
            assert max(cause["step"], 1) >= parted
        assert cause["message"].count("Confirmed") == bool(cause["confirmed"])
        for left_out, rows in re.findall(r"leaves ([\d,]+) of the ([\d,]+) rows", cause["message"]):
            assert int(left_out.replace(",", "")) < int(rows.replace(",", ""))
        assert not (cause["kind"] == "initial_weights" and "initial weights" in found["same"])
    if found["precision"] and found["verdict"] == "rounding":
        assert found["precision"]["same_mathematics"]
