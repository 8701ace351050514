import os
import threading

import pytest
import torch

from voxloom.ops.runtime import parallel_for, threads


@pytest.mark.parametrize("count", [1, 2, 3])
def test_work_runs_on_as_many_threads_as_torch_is_allowed(count):
    torch.set_num_threads(count)
    meeting, seen, covered = threading.Barrier(count, timeout=120), set(), []

    def body(start, stop):
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            meeting.wait()
        covered.extend(range(start, stop))

    parallel_for(body, 100)
    assert (len(seen), sorted(covered)) == (count, list(range(100)))


def test_an_error_in_a_thread_reaches_the_caller():
    torch.set_num_threads(2)
    with pytest.raises(ZeroDivisionError):
        parallel_for(lambda start, stop: 1 / (stop - 100), 100)


def test_sharing_torchs_openmp_team_can_be_turned_off(monkeypatch):
    borrowed, covered = [], []
    monkeypatch.setattr(threads, "_torch_team", lambda: lambda body, *_: (borrowed.append(True), body(None)))
    torch.set_num_threads(2)
    for setting in ("1", "0"):
        monkeypatch.setenv("VOXLOOM_SHARE_OPENMP", setting)
        parallel_for(lambda start, stop: covered.extend(range(start, stop)), 100)
        assert len(borrowed) == 1
    assert sorted(covered) == sorted([*range(100)] * 2)


def test_kernels_leave_the_thread_count_and_the_environment_alone():
    torch.set_num_threads(3)
    environment = dict(os.environ)
    caller = threading.Thread(target=parallel_for, args=(lambda start, stop: None, 2))
    caller.start()
    parallel_for(lambda start, stop: None, 2)
    caller.join()
    assert (torch.get_num_threads(), dict(os.environ)) == (3, environment)
