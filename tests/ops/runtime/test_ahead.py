import threading

import pytest
import torch

from voxloom.ops.runtime.threads import ahead, parallel_for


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
    with ahead((index, threading.get_ident(), pieces()) for index in range(20)) as items:
        indices, makers, counts = zip(*items, strict=True)
        assert pieces() == 1
    assert indices == tuple(range(20)) and set(counts) == {1}
    assert (threading.get_ident() in makers) == (threads == 1) == (pieces() == 1)


def test_an_error_arrives_in_its_turn_and_little_is_made_beyond_a_stop(threads):
    seen = []
    with pytest.raises(ZeroDivisionError), ahead(1 // each for each in (1, 1, 0, 1)) as items:
        seen.extend(items)
    assert seen == [1, 1]
    source = iter(range(100))
    with ahead(source) as items:
        assert next(items) == 0
    assert next(source) <= 2
