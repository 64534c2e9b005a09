"""Starting workers, as forks and as fresh interpreters, and stopping them."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

import psutil
import pytest

import regret
from analysis.report.figures.figure_spec import warm_up
from regret.engine.workers import launch
from regret.engine.workers.libraries import load_numba, load_scikit_learn
from regret.engine.workers.pool import WorkerDied, Workers
from tests.conftest import wait_for
from tests.engine.test_signals import alive

needs_fork = pytest.mark.skipif(not launch.CAN_FORK, reason="only Linux has a fork server")
LOAD_NUMPY = partial(exec, "import numpy.random")


def evaluate(worker, expression):
    return worker.submit(partial(eval, expression, {})).result()


def has_loaded(worker, module):
    return evaluate(worker, f"{module!r} in __import__('sys').modules")


@pytest.fixture
def workers():
    workers = Workers()
    yield workers
    workers.stop()


@pytest.fixture(params=["fresh", pytest.param("forked", marks=needs_fork)])
def worker(request, workers, monkeypatch):
    monkeypatch.setattr(launch, "CAN_FORK", request.param == "forked")
    workers.preload(LOAD_NUMPY)
    worker = workers.new_worker()
    yield worker
    worker.stop()


def test_a_worker_has_the_path_and_the_environment_of_now(worker, tmp_path, monkeypatch):
    (tmp_path / "later").mkdir()
    (tmp_path / "later" / "mine.py").write_text("import os\nprint('noise')\nx = os.environ['X']")
    monkeypatch.syspath_prepend(tmp_path / "later")
    monkeypatch.setenv("X", "set later")
    assert evaluate(worker, "__import__('mine').x") == "set later"


def test_a_worker_imports_nothing_from_the_current_folder(workers, monkeypatch):
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    for name in ("psutil", "pickle", "theirs"):
        Path(f"{name}.py").write_text("open('imported', 'w')")
    workers.preload(LOAD_NUMPY)
    worker = workers.new_worker()
    with pytest.raises(ModuleNotFoundError):
        evaluate(worker, "__import__('theirs')")
    worker.stop()
    assert not Path("imported").exists()


def test_a_worker_that_dies_is_started_again(worker):
    with pytest.raises(WorkerDied):
        worker.submit(partial(os._exit, 1)).result()
    assert evaluate(worker, "1 + 1") == 2


def test_stopping_a_worker_ends_its_call_and_its_own_processes(worker):
    pid = evaluate(worker, "__import__('subprocess').Popen(['sleep', '99']).pid")
    sleeper, call = psutil.Process(pid), worker.submit(partial(time.sleep, 99))
    worker.stop()
    assert call.done()
    wait_for(lambda: not alive(sleeper))


@needs_fork
async def test_forks_have_the_libraries_loaded_and_draw_their_own_random_numbers(workers):
    for function in (load_scikit_learn, load_numba, warm_up):
        workers.preload(function)
    with workers.borrow(2) as both:
        assert all(has_loaded(both[1], name) for name in ("sklearn", "numba", "matplotlib"))
        assert len({evaluate(each, "__import__('numpy').random.rand()") for each in both}) == 2


@needs_fork
async def test_a_server_that_has_a_thread_is_not_forked(workers):
    start_thread = "import numpy, threading; threading.Timer(99, print).start()"
    workers.preload(partial(exec, start_thread))
    with workers.borrow(1) as (worker,):
        assert not has_loaded(worker, "numpy")


@needs_fork
async def test_a_fork_server_that_was_killed_is_replaced(workers):
    workers.preload(LOAD_NUMPY)
    with workers.borrow(2) as (first, second):
        server = psutil.Process(first.submit(os.getppid).result())
        server.kill()
        wait_for(lambda: not alive(server))
        assert has_loaded(second, "numpy")


@pytest.mark.parametrize(("file", "is_early"), [("notes.txt", True), ("store.sqlite", False)])
def test_a_folder_with_no_store_starts_the_fork_server_before_the_run(monkeypatch, file, is_early):
    async def has_started(_settings, workers, **_):
        return workers.has_preloaded(load_scikit_learn)

    Path("run").mkdir()
    Path("run", file).touch()
    monkeypatch.setattr(launch, "CAN_FORK", True)
    monkeypatch.setattr(Workers, "_running_server", mock.Mock())
    monkeypatch.setattr("regret.commands.run.run_study", has_started)
    monkeypatch.delitem(sys.modules, "sklearn", raising=False)
    monkeypatch.setattr("regret.engine.workers.pool._earlier_preloads", set())
    assert regret.Simulate(out="run").run(quiet=True) == is_early


@needs_fork
def test_a_loop_of_small_studies_starts_one_fork_server():
    script = """
import regret
from regret.engine.workers import launch

servers, start = [], launch.ForkServer.__init__
launch.ForkServer.__init__ = lambda server: servers.append(start(server))
for run in range(3):
    study = regret.Simulate(out=f"run{run}", steps=5, learners="linear", comparator="none")
    assert study.run(quiet=True, report=False).complete
print(len(servers))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1"
