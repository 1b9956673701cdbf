"""All the tokens here are made up."""

from pathlib import Path

import pytest
from blaming.projects import commit, edited, git, shared_server, write
from hypothesis import given
from hypothesis import strategies as st

from twinrun.common import redaction
from twinrun.common.redaction import learn, redact, redact_log

CODE = "MadeUp0123456789abcdef0123456789"


@pytest.fixture(autouse=True)
def nothing_learnt(monkeypatch):
    monkeypatch.setattr(redaction, "_learnt", set())


@pytest.mark.parametrize(
    "text",
    [
        f"login('hf_{CODE}')",
        f"key sk-proj-{CODE}.",
        f"git clone https://ghp_{CODE}@host/repo",
        "postgres://me:MadeUp@host/db",
        f"Authorization: Bearer {CODE}",
        f'wandb.login(key="{CODE}")',
        f'os.environ["WANDB_API_KEY"] = "{CODE}"',
        f"{{'hub_token': '{CODE}'}}",
        f'{{\\"api_key\\": \\"{CODE}\\"}}',
        f"export HF_TOKEN={CODE}",
        "python train.py --hub_token MadeUp --lr 0.1",
        "connect(password='MadeUp')",
        "-----BEGIN RSA PRIVATE KEY-----\nMadeUp\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_what_is_plainly_a_secret_is_hidden(text):
    Path("log").write_text(text)
    redact_log(Path("log"))
    assert "MadeUp" not in redact(text) + Path("log").read_text()
    assert len(Path("log").read_text()) == len(text)
    assert redact(redact(text)) == redact(text)


@pytest.mark.parametrize(
    "text",
    [
        "token = tokenizer.eos_token",
        "key = self.key_projection(hidden_states)",
        "pad_token='<|endoftext|>', sort_key='val_loss'",
        "next token: Amsterdam",
        "loss per token: 0.123456789012345678",
        'token = os.environ["HF_TOKEN"]',
        "--max_tokens 2048 --label_key sentiment --use_auth_token true",
        "task-specific-learning-rate-schedule-2",
        "hf_hub_download(repository)",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b",
    ],
)
def test_what_only_looks_like_one_stays(text):
    learn({}, text.split())
    assert redact(text) == text


@given(before=st.text(), after=st.text(), source=st.sampled_from(["variable", "flag", "setting"]))
def test_a_commands_secret_is_hidden_wherever_it_turns_up(before, after, source):
    redaction._learnt.clear()
    arguments = {"variable": [], "flag": ["--hub-token", "opensesame"], "setting": ["db.password=opensesame"]}[source]
    learn({"API_KEY": "opensesame"} if source == "variable" else {}, arguments)
    assert "opensesame" not in redact(f"{before}opensesame{after}")


def test_a_short_secret_is_hidden_only_beside_its_name():
    learn({}, ["--password", "1234"])
    assert redact("train.py --password 1234: loss 0.1234").endswith(">: loss 0.1234")


@pytest.mark.parametrize(
    "command", ["diff", *(pytest.param(name, marks=pytest.mark.exhaustive) for name in ("blame", "compare --seeds 2"))]
)
def test_no_command_prints_or_stores_one_but_in_the_patch(cli, monkeypatch, command):
    monkeypatch.setenv("WANDB_API_KEY", f"env{CODE}")
    leaking = f"print(sys.argv, os.environ['WANDB_API_KEY'], os.environ['X_TOKEN'])\nrate, _ = 0.1, 'hf_{CODE}'"
    git("init")
    commit({"train.py": edited({"rate = 0.1": leaking})})
    write({"train.py": edited({"0.1": "0.2"}, Path("train.py").read_text())})
    side = "X_TOKEN=MadeUpPrefix train.py --hub_token MadeUpFlag"
    with shared_server():
        outcome = cli(*command.split(), side, "--rev", "HEAD", "--out", "out")
    assert outcome.status < 2, outcome
    assert "MadeUp" not in outcome.out + outcome.err
    holders = [path.name for path in Path("out").rglob("*") if path.is_file() and b"MadeUp" in path.read_bytes()]
    assert holders == (["undo.patch"] if command == "blame" else [])
