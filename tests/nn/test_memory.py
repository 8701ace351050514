"""The pool of large blocks."""

import random
import sys
import threading

import numpy as np
import pytest
import torch

from voxloom.ops.runtime import block_pool
from voxloom.ops.runtime.block_pool import HUGE_PAGE, Pool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the pool serves Linux only")
PAGE = HUGE_PAGE // 4


@pytest.fixture
def pool(monkeypatch):
    """A pool that never finds a pause."""
    monkeypatch.setattr(Pool, "_watch", lambda *_: None)
    return Pool()


def test_a_block_is_reused_only_when_its_last_view_is_gone(pool):
    first = pool.floats((PAGE, 2))
    first[:] = 7
    view = torch.from_numpy(first)[5:, 1]
    del first
    second = pool.floats((2 * PAGE,))
    second[:] = 1
    assert bool((view == 7).all())
    del view
    assert (pool.floats((3 * PAGE,))[: 2 * PAGE] == 7).all(), "it grows, and keeps its pages"


def test_it_never_holds_more_than_was_in_use_at_once(pool):
    choices, live, most = random.Random(0), [], 0
    for step in range(300):
        live = [each for each in live if choices.random() < 0.8]
        live.append(pool.floats((choices.randint(1, 9), PAGE)))
        live[-1][:, 0], live[-1][-1, -1] = step, step
        most = max(most, used := sum(each.nbytes for each in live))
        assert used + sum(map(len, pool._spell.idle)) <= most
        assert all((each[:, 0] == each[-1, -1]).all() for each in live)


def test_a_pause_gives_everything_back(monkeypatch):
    monkeypatch.setattr(block_pool, "_QUIET_SECONDS", 0.01)
    pool, others = Pool(), set(threading.enumerate())
    kept = pool.floats((PAGE,))
    kept[:] = 7
    for watcher in set(threading.enumerate()) - others:
        watcher.join()
    del kept
    assert pool._spell is None and not np.any(pool.floats((PAGE,)))


def test_too_large_a_request_is_a_memory_error(pool):
    with pytest.raises(MemoryError, match="Unable to allocate"):
        pool.floats((2**59,))
    assert pool.floats((PAGE,)).shape == (PAGE,)
