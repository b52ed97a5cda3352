"""The queue, the fork's messages and the budgets, without a server."""

import gc
import operator
import os
import pickle
import subprocess
import sys
import threading

import psutil
import pytest
import torch

from tests.support.stock import case
from workbench import Case, WorkbenchError
from workbench.diagnosis.diagnose import run_and_diagnose
from workbench.engines.interface import RunContext
from workbench.engines.local import engine
from workbench.policy.access import Access
from workbench.runner import run_job
from workbench.web.hosting import forked, uploads
from workbench.web.hosting import run_queue as line
from workbench.web.hosting import scheduler as host
from workbench.web.hosting.gpu_time import gpu_seconds
from workbench.web.hosting.scratch import scratch_folder
from workbench.web.hosting.trace_delta import Changes, applied

HOOKS = {"on_progress": lambda _: None, "should_stop": lambda: False}


def endless(small):
    return run_job(case(small, max_new_tokens=16_384), Access())


def test_changes_rebuild_every_update_and_do_not_grow_with_the_trace(small, monkeypatch):
    monkeypatch.setattr("workbench.runner._UPDATE_S", 0)
    lanes = [{"force": "ab cdef " * 12}, {"force": "a é", "streamer": "strict"}]
    changes, copy, sizes = Changes(), None, []
    for trace in run_and_diagnose(case(small, lanes=lanes, max_new_tokens=96), RunContext(Access())):
        sizes.append(len(sent := pickle.dumps(changes.since_last(trace))))
        earlier, as_it_was = copy, copy and copy.model_dump()
        copy = applied(copy, pickle.loads(sent))
        assert copy.model_dump() == trace.model_dump()
        assert (earlier and earlier.model_dump()) == as_it_was
    assert trace.diagnoses
    assert sum(sizes[70:90]) < 1.2 * sum(sizes[20:40])


def test_the_time_asked_for_follows_the_case():
    def seconds(weights=0, audit_only=False, **settings):
        job = run_job(
            Case(model="m", prompt="p", **{"max_new_tokens": 100} | settings), Access(), audit_only=audit_only
        )
        return gpu_seconds(job, weights)

    assert seconds(audit_only=True) < seconds(force="short") + 1 < seconds() < seconds(lanes=[{}, {}])
    assert seconds() < min(seconds(max_new_tokens=200), seconds(weights=4e9))


def test_a_run_ends_itself_before_its_gpu_time_does(small, tmp_path):
    updates, traces = forked.across_fork(forked.work, endless(small), 5, tmp_path, **HOOKS), []
    with pytest.raises(WorkbenchError, match="5 s of GPU time"):
        traces.extend(updates)
    assert traces[-1].lanes[0].finish == "cancelled"


def test_an_unexpected_error_keeps_its_words_across_the_fork(tmp_path):
    with pytest.raises(RuntimeError, match="ZeroDivisionError: division by zero"):
        list(forked.across_fork(forked.work, lambda **_: 1 / 0, 60, tmp_path, **HOOKS))


def test_a_public_run_has_a_time_limit(small, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "PUBLIC_RUN_S", 0.3)
    traces = []
    with pytest.raises(WorkbenchError, match=r"may take 0\.3 s"):
        traces.extend(host.JobScheduler(public=True, folder=tmp_path).run(endless(small), **HOOKS))
    assert traces[-1].lanes[0].finish == "cancelled"


def test_a_full_queue_refuses_and_recovers(monkeypatch):
    monkeypatch.setattr(line, "MAX_WAITING_RUNS", 0)
    queue = line.RunQueue(1, "the model")
    with queue.turn(**HOOKS), pytest.raises(WorkbenchError, match="queue is full"), queue.turn(**HOOKS):
        pass
    with queue.turn(**HOOKS) as ours:
        assert ours


def test_uploads_stay_within_their_budget_and_only_old_ones_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "PUBLIC_ALL_UPLOADS_BYTES", 2**20)
    (tmp_path / "sent").mkdir()
    (tmp_path / "sent" / "file").write_bytes(bytes(2**19))
    budget = uploads.Uploads(tmp_path)
    with budget.room_for(2**19) as first, budget.room_for(1) as second:
        assert (first, second) == (True, False)
    for entry in tmp_path.iterdir():
        os.utime(entry, (0, 0))
    with budget.room_for(2**20) as fits:
        assert (fits, [each.name for each in tmp_path.iterdir()]) == (True, [])


def test_a_killed_servers_folder_goes_at_the_next_start_and_a_living_ones_stays(tmp_path):
    script = (
        "import os, pathlib, sys; from workbench.web.hosting.scratch import scratch_folder\n"
        "with scratch_folder(pathlib.Path(sys.argv[1])): os._exit(0)"
    )
    with scratch_folder(tmp_path) as living:
        subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
        assert len(list(tmp_path.iterdir())) == 2
        with scratch_folder(tmp_path) as new:
            assert set(tmp_path.iterdir()) == {living, new}
    assert list(tmp_path.iterdir()) == []


def test_cancels_failures_and_switches_leave_nothing_behind(small, small_lora, tmp_path):
    """The benchmark of 200 runs in small. It counts objects, which are exact where bytes are not."""
    serving = host.JobScheduler(public=False, folder=tmp_path)

    def held_after_a_round():
        for settings in ({}, {"adapter": small_lora}, {"dtype": "bfloat16"}, {"template": "{{ 1 / 0 }}"}):
            list(serving.run(run_job(case(small, **settings), Access()), **HOOKS))
        with pytest.raises(WorkbenchError):
            list(serving.run(run_job(case(small, force=[999]), Access()), **HOOKS))
        abandoned = serving.run(endless(small), **HOOKS)
        next(abandoned), next(abandoned), abandoned.close()
        engine._MODELS.release(most_idle=0)
        gc.collect()
        tensors = sum(issubclass(type(each), torch.Tensor | torch.nn.Module) for each in gc.get_objects())
        return tensors, len(psutil.Process().children()), threading.active_count()

    before = held_after_a_round()
    assert all(map(operator.le, held_after_a_round(), before))
