"""Blame, through the command. Each test's script is SCRIPT with some lines replaced."""

import shutil
from pathlib import Path

import pytest
from blaming.projects import HARMLESS, LATE, SCRIPT, edited, git, shared_server, write
from conftest import ROOT

import twinrun


@pytest.fixture(autouse=True)
def quick_starts():
    with shared_server():
        yield


def blame(cli, changes, *flags):
    Path("a.py").write_text(SCRIPT)
    Path("b.py").write_text(edited(changes))
    outcome = cli("blame", "a.py", "b.py", "--json", *flags)
    return outcome.status, outcome.json


def test_a_culprit_behind_another_is_found_and_the_patch_undoes_just_those(cli):
    innocent = HARMLESS | {'"run"': '"second run"'}
    status, found = blame(cli, innocent | {"decay = 0.0": "decay = 0.01"} | LATE)
    assert (status, found["verified"], found["steps_verified"], found["changes"]) == (1, True, 12, 4)
    assert [(c["where"], c["a"], c["b"], c["causes"], c["step"]) for c in found["culprits"]] == [
        ("b.py:10", "decay = 0.0", "decay = 0.01", ["optimizer"], 1),
        ("b.py:23", "    # after each update", f"    {LATE['# after each update']}", ["learning_rate"], 9),
    ]
    git("apply", found["patch"])
    assert Path("b.py").read_text() == edited(innocent)
    assert sorted(path.name for path in Path(found["folder"]).glob("[!.]*")) == [
        *("a", "b", "blame.json", "report.html", "undo.patch")
    ]


def test_changes_that_matter_only_together_are_both_named(cli):
    _, found = blame(cli, HARMLESS | {"noise = 0.0": "noise = 0.5", "noisy = False": "noisy = True"})
    assert [(c["b"], c["role"]) for c in found["culprits"]] == [
        ("noise = 0.5", "together"),
        ("noisy = True", "together"),
    ]
    assert found["verified"]


@pytest.mark.exhaustive
def test_each_culprit_is_explained_without_the_other_changes(cli):
    _, found = blame(cli, {"torch.manual_seed(0)": "torch.manual_seed(1)", "rate = 0.1": "rate = 0.2", '"run"': '"b"'})
    seed, rate = found["culprits"]
    assert rate["causes"] == ["learning_rate"]
    assert seed["causes"]
    assert "learning_rate" not in seed["causes"]


def test_a_culprit_is_not_explained_by_what_only_follows_from_it_beside_another_change(cli):
    """With the old rate the guard never acts, so it is no culprit, and no part of what the rate does to A."""
    guard = {"# after each update": "model.weight.data *= 0.5 if rate > 0.15 and step == 5 else 1"}
    _, found = blame(cli, guard | {"rate = 0.1": "rate = 0.2"})
    assert [(c["b"], c["causes"], c["role"]) for c in found["culprits"]] == [("rate = 0.2", ["learning_rate"], "alone")]


@pytest.mark.exhaustive
def test_what_a_culprit_needs_to_run_is_not_blamed(cli):
    renamed = {"title = ": "name = ", "print(title": "print(name"}
    _, found = blame(cli, HARMLESS | renamed | {"rate = 0.1": "rate = pi / 10"})
    assert [culprit["b"] for culprit in found["culprits"]] == ["rate = pi / 10"]
    assert found["undecided"] > 0


@pytest.mark.exhaustive
def test_a_harmless_refactoring_passes_also_with_other_rounding(cli):
    status, found = blame(cli, HARMLESS | {"model(inputs)": "model(inputs * 3) / 3 + model.bias * 2 / 3"})
    assert (status, found["verdict"], found["verified"], found["rounding"], found["patch"]) == (
        0,
        "harmless",
        True,
        True,
        None,
    )


@pytest.mark.exhaustive
def test_a_culprit_is_found_beside_a_change_of_rounding(cli):
    _, found = blame(cli, {"model(inputs)": "model(inputs * 3) / 3 + model.bias * 2 / 3"} | LATE)
    assert ([culprit["where"] for culprit in found["culprits"]], found["rounding"]) == (["b.py:22"], True)


@pytest.mark.exhaustive
def test_a_limit_is_stated_and_a_longer_run_is_a_change(cli):
    changes = {"range(12)": "range(13)"}
    assert [culprit["causes"] for culprit in blame(cli, changes)[1]["culprits"]] == [["step_count"]]
    outcome = cli("blame", "a.py", "b.py", "--max-steps", "5")
    assert outcome.status == 0
    assert "the first 5 updates, where a limit" in " ".join(outcome.out.split())


@pytest.mark.exhaustive
def test_a_line_is_found_where_diff_has_no_cause(cli):
    tied = "model = torch.nn.Sequential(*(torch.nn.Linear(3, 3) for _ in 'ab'))\nmodel[1].weight = model[0].weight"
    Path("a.py").write_text(script := edited({"model = torch.nn.Linear(3, 1)": tied, "randn(32, 1)": "randn(32, 3)"}))
    Path("b.py").write_text(script.replace(".weight", ".weight.data"))
    (culprit,) = cli("blame", "a.py", "b.py", "--json").json["culprits"]
    assert culprit["where"] == "b.py:7"


def test_no_line_is_blamed_without_a_seed(cli):
    Path("a.py").write_text(unseeded := edited({"torch.manual_seed(0)": ""}))
    Path("b.py").write_text(edited({"rate = 0.1": "rate = 0.2"}, unseeded))
    outcome = cli("blame", "a.py", "b.py", "--json")
    assert (outcome.status, outcome.json["verdict"], outcome.json["culprits"]) == (2, "unseeded", [])
    assert not outcome.json["verified"]


@pytest.mark.exhaustive
def test_arguments_and_variables_are_changes_and_a_secret_stays_one(cli):
    reading = {"rate = 0.1": "rate = float(sys.argv[2])", "decay = 0.0": "decay = len(os.environ['API_KEY']) / 100"}
    Path("t.py").write_text(edited(reading))
    outcome = cli(
        "blame", "API_KEY=opensesame t.py --lr 0.1 --name a", "API_KEY=abracadabra t.py --lr 0.2 --name b", "--json"
    )
    found = outcome.json
    assert [(c["kind"], c["where"]) for c in found["culprits"]] == [("argument", "--lr"), ("environment", "API_KEY")]
    assert (found["culprits"][0]["a"], found["patch"]) == ("--lr 0.1", None)
    assert "opensesame" not in outcome.out + outcome.err + Path(found["folder"], "report.html").read_text()


@pytest.mark.exhaustive
def test_the_loop_is_the_whole_effect_and_the_shuffle_none():
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    found = twinrun.blame("by_hand.py", "with_loader.py", seeds=6)
    shuffle, loop = found.culprits
    assert (shuffle.causes, shuffle.effect.change) == (["batch_order"], 0)
    assert (loop.causes, loop.effect.verdict) == (["step_count"], "better")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("a.py", ["--rev"]),
        ("a.py a.py --rev main", ["or one with --rev"]),
        ("a.py --rev main", ["needs git", "repository"]),
        ("a.py a.py --metric loss", ["--seeds"]),
        ("a.py a.py --seeds 4 --metric (", ["no regular expression"]),
        (". a.py", ["is a folder"]),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, arguments, words):
    Path("a.py").write_text(SCRIPT)
    cli("blame", *arguments.split()).refused(*words)
    assert list(Path().iterdir()) == [Path("a.py")]


def test_scoring_the_training_rows_is_a_culprit_of_the_evaluation(cli):
    write({"a.py": SCRIPT, "b.py": edited({"x[16:]), y[16:]": "x[:16]), y[:16]"} | HARMLESS)})
    outcome = cli("blame", "a.py", "b.py", "--json")
    assert (outcome.status, [own["of_evaluation"] for own in outcome.json["culprits"]]) == (1, [True])
