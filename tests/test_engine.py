"""Workers, the store, and what happens when things break."""

import asyncio
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import polars as pl
import psutil
import pytest
from sklearn.linear_model import Lasso

import regret
from regret.jobs.refits import scheduler
from regret.learners import catalog
from regret.store import FILE
from regret.store.formats import FORMAT
from tests.conftest import ROOT, command, predictions, shell, study


@pytest.fixture
def fits(monkeypatch):
    """The sizes of the lasso fits made in this process."""
    sizes, fit = [], Lasso.fit
    monkeypatch.setattr(Lasso, "fit", lambda self, X, y: sizes.append(len(y)) or fit(self, X, y))
    return sizes


def test_any_number_of_workers_gives_the_same_bits(monkeypatch):
    settings = {"learners": "all", "datasets": "friedman1", "steps": 4}
    monkeypatch.setattr(scheduler, "_WORKER_START_SECONDS", 1e9)
    here = study(out="here", **settings)
    monkeypatch.setattr(scheduler, "_WORKER_START_SECONDS", 0)
    assert here.steps["learner"].n_unique() == len(catalog.PAPER)
    for workers in (1, 3):
        assert study(out=f"{workers}", workers=workers, **settings).steps.equals(here.steps)


def test_only_what_is_new_is_computed(fits):
    first = study(learners="lasso")
    study(learners="lasso,last", steps=13)
    assert fits == list(range(1, 14))
    study(learners="lasso", seeds=2)
    assert len(fits) == 23 and study(learners="lasso").steps.equals(first.steps) and len(fits) == 23


@pytest.mark.parametrize(
    "change",
    [
        *({"decimals": 1}, {"noise": 1}, {"window": 4}, {"delay": 1}, {"drift": "abrupt"}),
        {"learners": [{"use": "lasso", "params": {"alpha": 50}}]},
    ],
    ids=str,
)
def test_changed_settings_reuse_nothing_stale(change):
    before = study(learners="lasso")
    settings = {"learners": "lasso"} | change
    assert study(**settings).steps.equals(study(out="fresh", **settings).steps)
    assert not study(**settings).steps.equals(before.steps)


def test_an_edited_row_spoils_only_the_steps_that_saw_it(fits):
    data = {"x": [float(i % 4) for i in range(11)], "y": [float(i) for i in range(11)]}
    study(learners="lasso", data=data, target="y")
    data["y"][7] = 100.0
    study(learners="lasso", data=data, target="y")
    assert fits[10:] == [8, 9, 10]


def test_a_failing_learner_and_a_dying_worker_cost_only_their_own_steps():
    def raises(history, query):
        return 1 / (history.step - 4)

    def dies(history, query):
        return os._exit(1) if history.step == 30 else 0.0

    results = study(learners=[raises, dies, "last"], steps=30, workers=2)
    counts = dict(results.steps["learner"].value_counts().rows())
    assert counts["raises"] == 29 and counts["last"] == 30 and 0 < counts["dies"] < 30
    assert "ZeroDivisionError" in results.problems[0] and "step 4" in results.problems[0]
    assert "worker process died" in results.problems[1] and not results.complete


def test_work_that_was_underestimated_is_cut_up_and_moved_to_workers(monkeypatch, fits):
    expected = study(learners="lasso", steps=40, out="expected").steps
    monkeypatch.setitem(
        catalog.CATALOG, "lasso", replace(catalog.CATALOG["lasso"], milliseconds=1e-6)
    )
    monkeypatch.setattr(scheduler, "_LONGEST_TASK", 1e-6)
    monkeypatch.setattr(scheduler, "_WORKER_START_SECONDS", 1e-4)
    assert study(learners="lasso", steps=40).steps.equals(expected) and len(fits) == 40 + 1


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_a_stopped_run_resumes_to_the_same_results(server, how):
    line = "simulate --datasets original1 --seeds 2 --steps 60 --learners bagging,linear --plain"
    line += (
        f" --comparator truth --llm compatible:m --base-url {server.url} --concurrency 4 --out run"
    )
    server.respond = lambda seen: asyncio.sleep(99) if len(server.seen) > 50 else None
    Path("slow.py").write_text("import time\ndef slow(history, query): time.sleep(99)")
    stopped = line.replace("linear", "linear,slow:slow")
    run = subprocess.Popen(
        command(stopped), stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    wait_for(lambda: len(server.seen) >= 50 and server.in_flight == 4)
    wait_for(
        lambda: any("loky_posix" in str(p.cmdline()) for p in psutil.Process(run.pid).children())
    )
    with pytest.raises(regret.InputError, match="in use by another run"):
        study()
    children = psutil.Process(run.pid).children(recursive=True)
    (os.killpg if how == signal.SIGINT else os.kill)(run.pid, how)
    errors = run.communicate()[1]
    wait_for(lambda: not any(map(alive, children)))
    if how == signal.SIGINT:
        assert run.returncode == 130 and "Traceback" not in errors
        assert pl.read_parquet("run/steps.parquet").filter(learner="compatible:m").height >= 47

    server.respond = lambda seen: None
    assert shell(line).returncode == 0 and len(server.seen) == 120 + 4
    unbroken = study(
        seeds=2,
        steps=60,
        learners="bagging,linear",
        plain=True,
        out="unbroken",
        comparator="truth",
        llm="compatible:m",
        base_url=server.url,
    )
    assert pl.read_parquet("run/steps.parquet").equals(unbroken.steps)


def test_a_full_disk_gets_one_message_and_loses_nothing(ask, server):
    ask()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    line = "simulate --datasets original1 --seeds 1 --learners last --comparator none --out run"
    line += f" --llm compatible:m --base-url {server.url} --concurrency 1"
    done = shell(line, preexec_fn=limit_file_size)
    assert (
        done.returncode == 2
        and "Cannot write to run" in done.stderr
        and "Traceback" not in done.stderr
    )
    assert ask(steps=100).complete and len(server.seen) == 101


def test_an_unusable_folder():
    Path("file").write_text("mine")
    with pytest.raises(regret.InputError, match="Cannot write to file/run"):
        study(out="file/run")


def test_a_file_that_is_not_ours_is_not_overwritten():
    Path("study.toml").write_text("steps = 5")
    with pytest.raises(regret.InputError, match="would be overwritten"):
        study(out=".", report=True)
    assert Path("study.toml").read_text() == "steps = 5"


@pytest.mark.parametrize("damage", ["garbage", "cut", "one byte"])
def test_a_damaged_store_is_reported_and_left_alone(damage):
    value = predictions(study(learners="last"), "last")[3].tobytes()
    store = Path("run", FILE)
    data = store.read_bytes()
    data = {
        "garbage": b"x" * 5000,
        "cut": data[: len(data) // 2],
        "one byte": data.replace(value, b"\1" + value[1:]),
    }[damage]
    store.write_bytes(data)
    with pytest.raises(regret.InputError, match="is damaged"):
        study(learners="last")
    assert store.read_bytes() == data


def test_a_store_from_a_newer_format_is_refused_untouched():
    study(learners="last")
    database = sqlite3.connect(Path("run", FILE))
    database.execute(f"PRAGMA user_version = {FORMAT + 1}")
    database.close()
    before = {file: file.read_bytes() for file in Path("run").iterdir()}
    with pytest.raises(regret.InputError, match="newer Regret"):
        study(learners="last")
    assert {file: file.read_bytes() for file in Path("run").iterdir()} == before


def test_a_format_1_store_opens_whole():
    """The fixture must never be written again: it stands for what users have stored."""
    fixture = ROOT / "tests" / "fixtures" / "format_1"
    shutil.copytree(fixture / "run", "run")
    expected = pl.read_parquet(fixture / "steps.parquet")
    assert set(expected["learner"]) == {"mistral:m", "last", "elsewhere"}
    assert regret.Report(runs="run").run(quiet=True, report=False).steps.equals(expected)
    # Nothing listens at this address, and there is no budget: every reply must come from the store.
    again = regret.load_study(fixture / "study.toml", out="run", budget=None)
    assert again.run(quiet=True, report=False).steps.equals(expected)
    assert regret.load_status("run").spent == pytest.approx(expected["cost"].sum())


async def test_a_cluster_survives_a_killed_worker():
    distributed = pytest.importorskip("distributed")
    settings = {"datasets": "original1", "steps": 60, "learners": "bagging,linear", "plain": True}
    settings |= {"comparator": "none"}
    async with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        asynchronous=True,
        silence_logs=50,
    ) as cluster:
        remote = regret.Simulate(cluster=cluster.scheduler_address, out="remote", **settings)
        running = asyncio.create_task(remote.run_async(quiet=True, report=False))
        victim = next(iter(cluster.workers.values()))
        state = cluster.scheduler.workers[victim.worker_address]
        while not state.processing:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        os.kill(victim.pid, signal.SIGKILL)
        results = await running
    local = await regret.Simulate(out="local", **settings).run_async(quiet=True, report=False)
    assert results.complete and results.steps.equals(local.steps)
