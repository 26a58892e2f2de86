import pytest
import trio

from frlm_worker.models.encoder.batching import MAX_BATCH, Batcher


async def test_calls_that_arrive_together_share_batches_and_get_their_own_results():
    sizes, results = [], {}

    def double(items):
        sizes.append(len(items))
        return [2 * item for item in items]

    async def call(item):
        results[item] = await batcher(item)

    batcher = Batcher(double)
    async with trio.open_nursery() as nursery:
        for item in range(40):
            nursery.start_soon(call, item)
    assert results == {item: 2 * item for item in range(40)}
    assert sizes == [MAX_BATCH, MAX_BATCH, 40 - 2 * MAX_BATCH]


async def test_a_call_that_failed_or_was_cancelled_is_not_worked_on_later():
    seen = []

    def invert(items):
        seen.append(items)
        return [1 / item for item in items]

    batcher = Batcher(invert)
    with pytest.raises(ZeroDivisionError):
        await batcher(0)
    with trio.move_on_after(0):
        await batcher(1)
    assert await batcher(2) == 0.5
    assert seen == [[0], [2]]
