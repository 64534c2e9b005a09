"""Runs that are stopped by a signal or by the loss of their terminal."""

import asyncio
import os
import pty
import signal
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import polars as pl
import psutil
import pytest

import regret
from tests.conftest import command, invoke, study, wait_for
from tests.fake_server import FakeServer

SMALL = "simulate --datasets original1 --seeds 1 --steps 10 --comparator none --out run"


def alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def stall_after(server, replies):
    server.respond = lambda seen: asyncio.sleep(99) if len(server.seen) > replies else None
    return f"{SMALL} --learners last --llm compatible:m --base-url {server.url} --concurrency 1"


@pytest.fixture(scope="module")
def unbroken_steps(tmp_path_factory):
    """Return the steps of the study that is stopped below, from a run that was not stopped."""
    with closing(FakeServer()) as server:
        results = study(
            seeds=2,
            steps=60,
            learners="bagging,linear",
            plain=True,
            out=tmp_path_factory.mktemp("unbroken"),
            comparator="truth",
            llm="compatible:m",
            base_url=server.url,
        )
    return results.steps


@pytest.mark.parametrize(
    "how", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda how: how.name
)
def test_a_stopped_run_resumes_to_the_same_results(server, unbroken_steps, how):
    line = "simulate --datasets original1 --seeds 2 --steps 60 --learners bagging,linear --plain"
    line += (
        f" --comparator truth --llm compatible:m --base-url {server.url} --concurrency 4 --out run"
    )
    server.respond = lambda seen: asyncio.sleep(99) if len(server.seen) > 50 else None
    Path("slow.py").write_text("import time\ndef slow(history, query): time.sleep(99)")
    stopped = line.replace("linear", "linear,slow:slow")
    run = subprocess.Popen(
        command(stopped),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # As if not under nohup.
    )
    wait_for(lambda: len(server.seen) >= 50 and server.in_flight == 4)
    wait_for(psutil.Process(run.pid).children)
    with pytest.raises(regret.InputError, match="in use by another run"):
        study()
    children = psutil.Process(run.pid).children(recursive=True)
    (os.kill if how == signal.SIGKILL else os.killpg)(run.pid, how)
    errors = run.communicate()[1]
    wait_for(lambda: not any(map(alive, children)))
    state = regret.load_status("run").runs[-1].state
    if how == signal.SIGKILL:
        assert state == "killed"
    else:
        assert state == f"interrupted by {'Ctrl-C' if how == signal.SIGINT else how.name}", errors
        assert run.returncode == 130, errors
        assert "Traceback" not in errors, errors
        assert "Warning" not in errors, errors
        assert pl.read_parquet("run/steps.parquet").filter(learner="compatible:m").height >= 47

    server.respond = lambda seen: None
    assert invoke(f"{line} --workers 1").exit_code == 0
    assert len(server.seen) == 120 + 4
    assert pl.read_parquet("run/steps.parquet").equals(unbroken_steps)


def test_sigterm_stops_a_run_whose_async_learner_blocks():
    Path("blocks.py").write_text(
        "import pathlib, time\n"
        "async def blocks(history, query):\n"
        "    pathlib.Path('asked').touch()\n"
        "    time.sleep(999)\n"
    )
    run = subprocess.Popen(command(f"{SMALL} --learners blocks:blocks"), stderr=subprocess.DEVNULL)
    try:
        wait_for(Path("asked").exists)
        run.terminate()
        assert run.wait(timeout=30) == 130
    finally:
        run.kill()
    assert regret.load_status("run").runs[-1].state == "interrupted by SIGTERM"


def test_a_second_ctrl_c_ends_the_run_at_once():
    Path("stubborn.py").write_text(
        "import pathlib, time\n"
        "async def stubborn(history, query):\n"
        "    pathlib.Path('asked').touch()\n"
        "    try:\n"
        "        await __import__('asyncio').sleep(999)\n"
        "    finally:\n"
        "        pathlib.Path('cancelled').touch()\n"
        "        time.sleep(999)\n"
    )
    line = f"{SMALL} --learners stubborn:stubborn"
    run = subprocess.Popen(command(line), stderr=subprocess.PIPE, text=True)
    for sign in ("asked", "cancelled"):
        wait_for(Path(sign).exists)
        run.send_signal(signal.SIGINT)
    assert "Traceback" not in run.communicate(timeout=60)[1]
    assert run.returncode == 130


def test_a_run_whose_terminal_closes_still_writes_its_files(server):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    undo_nohup = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    run = subprocess.Popen(command(stall_after(server, 4)), preexec_fn=undo_nohup, **streams)
    os.close(theirs)
    os.set_blocking(ours, False)
    wait_for(lambda: len(server.seen) > 4)
    os.close(ours)
    for _ in range(2):  # From the kernel, and from the shell.
        run.send_signal(signal.SIGHUP)
    run.wait(timeout=60)
    assert pl.read_parquet("run/steps.parquet").filter(learner="compatible:m").height == 4
    assert regret.load_status("run").runs[-1].state == "interrupted by SIGHUP"


def test_signals_ignored_by_nohup_or_a_background_shell_stay_ignored(server):
    def ignore():
        for number in (signal.SIGHUP, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)

    run = subprocess.Popen(command(stall_after(server, 4)), preexec_fn=ignore)
    wait_for(lambda: len(server.seen) > 4)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        run.send_signal(number)
    assert run.wait(timeout=60) == 130
    assert regret.load_status("run").runs[-1].state == "interrupted by SIGTERM"


def test_sigterm_in_a_script_saves_the_run_and_raises_keyboard_interrupt(server):
    stall_after(server, 4)
    script = f"""
import regret, signal
try:
    regret.Simulate(
        datasets="original1", seeds=1, learners="none", comparator="none", out="run",
        llm="compatible:m", base_url="{server.url}", concurrency=1,
    ).run()
except KeyboardInterrupt:
    print(signal.getsignal(signal.SIGTERM).name)
"""
    run = subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)
    wait_for(lambda: len(server.seen) > 4)
    run.terminate()
    assert run.communicate(timeout=60)[0] == "SIG_DFL\n"
    assert pl.read_parquet("run/steps.parquet").height == 4
