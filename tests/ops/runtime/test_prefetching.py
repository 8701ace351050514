import threading

import pytest
import torch

from voxloom.ops.runtime import parallel_for, prefetch


@pytest.fixture(params=[1, 2])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def pieces():
    found = []
    parallel_for(lambda start, stop: found.append(start), 64)
    return len(found)


def test_items_keep_their_order_and_the_threads_are_shared_and_given_back(threads):
    with prefetch((index, threading.get_ident(), pieces()) for index in range(20)) as items:
        indices, makers, counts = zip(*items, strict=True)
        assert pieces() == 1
    assert indices == tuple(range(20)) and set(counts) == {1}
    assert (threading.get_ident() in makers) == (threads == 1) == (pieces() == 1)


def test_an_error_arrives_in_its_turn_and_little_is_made_beyond_a_stop(threads):
    seen = []
    with pytest.raises(ZeroDivisionError), prefetch(1 // each for each in (1, 1, 0, 1)) as items:
        seen.extend(items)
    assert seen == [1, 1]
    source = iter(range(100))
    with prefetch(source) as items:
        assert next(items) == 0
    assert next(source) <= 2


@pytest.mark.parametrize("depth", [1, 4])
def test_no_more_than_the_depth_is_loaded_in_advance(threads, depth):
    loaded = []
    with prefetch(range(20), depth=depth, load=lambda index: (loaded.append(index), -index)[1]) as items:
        for index, item in enumerate(items):
            assert item == -index and len(loaded) <= index + 1 + depth
    assert sorted(loaded) == list(range(20))


def test_loads_run_side_by_side():
    torch.set_num_threads(3)
    meeting = threading.Barrier(3, timeout=120)
    with prefetch(range(6), depth=3, load=lambda index: (meeting.wait(), index)[1]) as items:
        assert list(items) == list(range(6))
    assert torch.get_num_threads() == 3
