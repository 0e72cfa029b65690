import os
import signal
import subprocess
import sys
import threading
import time

import joblib
import pandas as pd
import pytest

from lotustree import cart_logit, datasets, lotus
from lotustree.tree.parallel import ParallelConfig, raise_if_cancelled
from tests.inference.peers import fit_simulated
from tests.tree.threads import record_thread_counts

MAP_OPTIONS = {"label": "Work", "small": False}


def compute_results(jobs=30, **options):
    _, fit_results = fit_simulated(
        "steps", 1500, n_boot=jobs, cv=min(jobs, 10), **options
    )
    tables = [
        fit_results.pruning_table,
        fit_results.params,
        fit_results.bse,
        fit_results.stability(jobs).cuts,
    ]
    return [
        pd.DataFrame(table)
        for table in [*tables, fit_results.test_homogeneity(n_boot=19)]
    ]


def assert_same_as_serial(results, jobs=30):
    for actual, expected in zip(results, compute_results(jobs, n_jobs=1), strict=True):
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_threads_run_concurrently_and_preserve_order():
    barrier = threading.Barrier(3, timeout=20)

    def run_task(job, step):
        barrier.wait()
        return job * step

    assert ParallelConfig(3).map_tasks(run_task, range(6), 10, **MAP_OPTIONS) == [
        0,
        10,
        20,
        30,
        40,
        50,
    ]


def test_threads_give_the_serial_results():
    assert_same_as_serial(compute_results(n_jobs=3))


def test_failure_propagates_and_cancels_other_jobs():
    barrier, ended, started = threading.Barrier(2, timeout=20), threading.Event(), []

    def run_task(job):
        started.append(job)
        barrier.wait()
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        try:
            for _ in range(3000):
                raise_if_cancelled()
                time.sleep(0.01)
        finally:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        ParallelConfig(2).map_tasks(run_task, range(50), **MAP_OPTIONS)
    assert ended.wait(10)
    assert sorted(started) == [0, 1]


@pytest.mark.parametrize("progress", [True, False, None])
def test_progress_bar_is_opt_in_without_terminal(progress, capsys):
    _, fit_results = fit_simulated("steps", 800, cv=3, progress=progress)
    fit_results.stability(2)
    fit_results.test_homogeneity(n_boot=2)
    out, err = capsys.readouterr()
    for label in "Cross-validating", "Resampling", "Simulating":
        assert (label in err) == bool(progress)
    assert not out


LONG_RUNNING_SCRIPT = """
import signal
from tests.inference.peers import fit_simulated

signal.signal(signal.SIGINT, signal.default_int_handler)
_, res = fit_simulated("steps", 30_000, n_jobs=2, cv=None)
res.stability(2)
print("ready", flush=True)
res.stability(100_000)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_a_long_run():
    command, pipe = [sys.executable, "-c", LONG_RUNNING_SCRIPT], subprocess.PIPE
    root = os.path.join(os.path.dirname(__file__), "..", "..")
    with subprocess.Popen(command, cwd=root, stdout=pipe, stderr=pipe) as child:
        try:
            assert child.stdout.readline().strip() == b"ready"
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=30)[1]
        finally:
            child.kill()
    assert child.returncode == -signal.SIGINT


def get_process_id(_):
    return os.getpid()


def test_a_dask_cluster_gives_the_serial_results():
    distributed = pytest.importorskip("distributed")
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, **addresses)
    with cluster, distributed.Client(cluster), joblib.parallel_config("dask"):
        assert os.getpid() not in ParallelConfig().map_tasks(
            get_process_id, range(4), **MAP_OPTIONS
        )
        with distributed.get_task_stream() as stream:
            results = compute_results(4, n_jobs=-1)
    assert stream.data
    assert_same_as_serial(results, 4)


@pytest.mark.parametrize("method", [lotus, cart_logit])
@pytest.mark.parametrize(
    ("config", "n_jobs", "expected"),
    [({}, None, 1), ({"n_jobs": 3}, None, 3), ({"n_jobs": 3}, 2, 2)],
)
def test_n_jobs_none_follows_parallel_config(
    method, config, n_jobs, expected, monkeypatch
):
    thread_counts = record_thread_counts(monkeypatch)
    with joblib.parallel_config(**config):
        method("low ~ age + lwt", datasets.birth()).fit(cv=2, n_jobs=n_jobs)
    assert set(thread_counts) == {expected}
