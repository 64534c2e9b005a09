"""Keys and secret parameters are used, and appear in no file or message."""

from pathlib import Path

import polars as pl
import pytest

import regret
from regret.store import read_store
from regret.store.saved_run import FACTS_DOCUMENT
from tests.conftest import KEY, contents, shell, study
from tests.fake_server import error


def scaled_by_its_key(rng, api_key):
    return regret.Concept(lambda rng, n: rng.normal(size=n), lambda X: len(api_key) * X)


def holds(secret, folder="run"):
    frames = [pl.read_parquet(file) for file in Path(folder).glob("*.parquet")]
    with read_store(Path(folder)) as store:
        stored = [store.documents.get(FACTS_DOCUMENT), str(store.manifest.runs()).encode()]
    texts = [*contents(folder).values(), *stored, *(str(f.rows()).encode() for f in frames)]
    return any(secret.encode() in text for text in texts)


def test_a_secret_among_a_functions_parameters_is_used_and_never_written(monkeypatch):
    secret = "sk-0123456789abcdefghij"
    dataset = {"use": scaled_by_its_key, "params": {"api_key": secret}}
    first = study(datasets=[dataset], learners="last", report=True)
    assert not any(secret.encode() in data for data in contents("run").values())
    monkeypatch.setenv("REGRET_API_KEY", secret)
    again = regret.load_study("run/study.toml").run(quiet=True, report=False)
    assert again.steps.equals(first.steps)


def test_keys_appear_in_no_file_or_message(ask, server, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    server.respond = lambda seen: (
        error(401, f"Bad {seen.headers}") if seen.examples > 3 else str(seen.headers)
    )
    results = ask(api_key_env="MINE", report=True, concurrency=1)
    assert server.seen[0].headers["Authorization"] == f"Bearer {KEY}"
    assert "[key]" in results.problems[0]
    assert not results.replies["reply"].str.contains(KEY).any()
    assert not any(KEY.encode() in file.read_bytes() for file in Path("run").rglob("*.*"))
    with pytest.raises(regret.InputError, match="`api_key_env`") as caught:
        ask(base_url=f"http://me:{KEY}@127.0.0.1:1/v1")
    assert KEY not in str(caught.value)


def test_a_missing_key_is_named(ask, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(regret.InputError, match="variable OPENAI_API_KEY"):
        ask("openai:gpt-6-luna", budget=1)


@pytest.mark.parametrize(
    "params",
    [
        *({name: "hunter2-hunter2"} for name in ("api_key", "apiKey", "token", "client_secret")),
        {"extra_headers": {"Authorization": "hunter2-hunter2"}},
        {"user": "sk-hunter2-hunter2"},
    ],
    ids=str,
)
def test_a_secret_parameter_is_sent_and_never_written(ask, server, params):
    server.respond = lambda seen: (
        error(401, str(seen.body | {"messages": 0})) if seen.examples > 3 else None
    )
    results = ask(params=params, report=True, concurrency=1)
    assert params.items() <= server.seen[0].body.items()
    assert "[key]" in results.problems[0]
    assert not holds("hunter2")


def test_a_study_file_reads_its_secret_from_the_environment(ask, server, monkeypatch):
    ask(params={"api_key": "hunter2-hunter2"}, report=True)
    again = regret.load_study("run/study.toml", steps=12)
    with pytest.raises(regret.InputError, match="Set REGRET_API_KEY"):
        again.run(quiet=True)
    monkeypatch.setenv("REGRET_API_KEY", "renewed")
    assert again.run(quiet=True, report=False).complete
    assert [seen.body["api_key"] for seen in server.seen[9:]] == [
        "hunter2-hunter2",
        *["renewed"] * 2,
    ]


def test_a_learners_secret_parameter_is_never_written():
    Path("remote.py").write_text("async def remote(history, query, api_key): return len(api_key)")
    results = study(
        learners={"use": "remote:remote", "params": {"api_key": "hunter2"}}, report=True
    )
    assert set(results.steps["prediction"]) == {7}
    assert not holds("hunter2")


def test_extra_headers_come_from_the_environment_and_are_never_written(server, monkeypatch):
    monkeypatch.setenv("WORKSPACE", "wrkspc_0123456789")
    server.respond = lambda seen: error(403, str(seen.headers)) if seen.examples > 1 else None
    line = "simulate --datasets original1 --seeds 1 --steps 2 --learners last --comparator none"
    line += f" --llm anthropic:m --base-url {server.url} --price 1,1 --budget 1 --out run"
    done = shell(f"{line} --header-env anthropic-workspace-id=WORKSPACE")
    headers = server.seen[0].headers
    assert headers["anthropic-workspace-id"] == "wrkspc_0123456789"
    assert KEY in headers["x-api-key"]
    assert done.returncode == 1
    assert "wrkspc" not in done.stderr
    assert not holds("wrkspc")

    literal = shell(f"{line} --header-env x-key=sk-hunter2")
    assert literal.returncode == 2
    assert "hunter2" not in literal.stderr


def remote(history, query, **params):
    return len(str(params))


async def quoting(history, query, api_key, padding):
    raise ValueError("." * padding + api_key)


class Refusing:
    def __init__(self, api_key):
        raise ValueError(f"Bad key {api_key}")


def learner(name, **params):
    return {"use": f"{__name__}:{name}", "params": params}


@pytest.mark.parametrize(
    "dsn", ["postgresql://me:hunter2@host/db", "host=db password=hunter2 user=me", "${MY_DSN}"]
)
def test_a_password_inside_a_parameter_is_used_and_never_written(monkeypatch, dsn):
    monkeypatch.setenv("MY_DSN", "hunter2")
    first = study(learners=learner("remote", dsn=dsn), steps=1, workers=1)
    assert not holds("hunter2")
    monkeypatch.setenv("REGRET_DSN_PASSWORD", "hunter2")
    used = dsn.replace("${MY_DSN}", "hunter2")
    assert first.steps["prediction"].to_list() == [len(str({"dsn": used}))]
    with read_store(Path("run")) as store:
        Path("run/again.toml").write_text(store.manifest.runs()[-1].study)
    assert (
        regret.load_study("run/again.toml").run(quiet=True, report=False).steps.equals(first.steps)
    )


@pytest.mark.parametrize("padding", [0, 275], ids=["whole", "cut short"])
def test_a_learners_error_that_quotes_its_key_is_scrubbed(capsys, padding):
    key = "hunter2-" + "0123456789" * 4
    settings = {"datasets": "original1", "seeds": 1, "comparator": "none", "out": "run"}
    results = regret.Simulate(
        learners=learner("quoting", api_key=key, padding=padding), steps=1, **settings
    ).run(report=False)
    assert "[key]" in results.problems[0]
    assert "hunter2" not in str([results.problems, results.notes, capsys.readouterr()])
    assert not holds("hunter2")


def test_a_constructors_error_that_quotes_its_key_is_scrubbed():
    with pytest.raises(regret.InputError, match=r"Bad key \[key\]"):
        study(learners=learner("Refusing", api_key="hunter2"))


def test_an_ordinary_parameter_is_not_taken_for_a_secret_and_a_guess_is_said():
    params = {"group_key": "customer_region", "hf_tokenizer": "bert", "api_key": "hunter2"}
    results = study(learners=learner("remote", **params), steps=1, workers=1)
    assert (
        "group_key=customer_region hf_tokenizer=bert api_key=***" in results.summary["learner"][0]
    )
    (note,) = results.notes
    assert "'api_key' is taken for a secret" in note


def test_two_values_of_a_parameter_that_ends_in_key_are_two_curves(ask, server):
    for adapter in ("finetune-alpha-01", "finetune-beta-02"):
        ask(params={"adapter_key": adapter}, steps=2)
    assert len(server.seen) == 4


def test_any_parameter_can_be_marked_as_a_secret(ask, server, monkeypatch):
    monkeypatch.setenv("TEAM", "hunter2-hunter2")
    server.respond = lambda seen: f"1\n{seen.body['team']}"
    ask(params={"team": "${TEAM}"}, steps=1)
    assert server.seen[0].body["team"] == "hunter2-hunter2"
    assert not holds("hunter2")
