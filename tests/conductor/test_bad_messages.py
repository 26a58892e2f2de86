"""Bad messages from nodes that were let in. Each is refused, and the conductor goes on serving."""

from contextlib import asynccontextmanager, suppress
from itertools import chain, repeat
from random import Random

import msgspec
import pytest
import trio
from msgspec import inspect
from msgspec.structs import replace

from frlm_protocol import control, sessions, work
from frlm_protocol.calls import MAX_REPLY_BYTES, Failure, Kind, ModelInfo, Reply
from frlm_protocol.channel import open_channel
from frlm_protocol.codec import Decoder, encode
from frlm_protocol.errors import LinkClosed, ProtocolError
from frlm_protocol.identity import NodeKey
from frlm_protocol.links.link import MAX_FRAME_BYTES
from frlm_protocol.tasks import background
from tests.support.league import batch, open_league, truths

OFFER = work.Offer((work.Served(ModelInfo("m", "m"), 1),))
LIE = Reply("7")
TEXTS = ["", "m", "last", "%", "\x00", "../x", "é" * 200, "2/3", "0" * 12, "0" * 64, "{}", "[1"]


@pytest.fixture
async def league(tmp_path, caplog):
    async with open_league(tmp_path) as league:
        yield league
    assert not [each.exc_text for each in caplog.get_records("call") if each.exc_info]


def invent(shape, random):
    """A value of a message's type that means nothing."""
    match shape:
        case inspect.UnionType():
            return invent(random.choice(shape.types), random)
        case inspect.StructType():
            given = [field for field in shape.fields if field.required or random.random() < 0.3]
            return shape.cls(**{field.name: invent(field.type, random) for field in given})
        case inspect.ListType() | inspect.VarTupleType():
            return [invent(shape.item_type, random) for _ in range(random.randrange(3))]
        case inspect.TupleType():
            return [invent(each, random) for each in shape.item_types]
        case inspect.DictType():
            return {random.choice(TEXTS): invent(shape.value_type, random)}
        case inspect.IntType() | inspect.FloatType():
            low = shape.ge if shape.ge is not None else 1 if shape.gt is not None else -1
            return random.choice([low, low + 1, low + 2, shape.le or 2**62])
        case inspect.StrType():
            return random.randbytes(6).hex() if shape.pattern else random.choice(TEXTS)
        case inspect.BytesType():
            return random.randbytes(random.choice([0, 32, 64]))
        case inspect.BoolType():
            return random.random() < 0.5
        case inspect.LiteralType():
            return random.choice(shape.values)
        case inspect.EnumType():
            return random.choice(list(shape.cls))
    return None


def nonsense(union, count, seed):
    """Messages that decode."""
    shape, decoder, random, messages = inspect.type_info(union), Decoder(union), Random(seed), []
    while len(messages) < count:
        with suppress(ProtocolError):
            messages.append(decoder.decode(encode(invent(shape, random))))
    return messages


@pytest.mark.parametrize(
    "union",
    [
        *(work.FromWorker, work.ToWorker, control.FromClient, control.ToClient),
        *(sessions.FromSandbox, sessions.ToSandbox),
    ],
)
def test_damaged_bytes_decode_or_raise_the_one_error(union):
    decoder, random, refused = Decoder(union), Random(0), 0
    for message in nonsense(union, 200, 0):
        for _ in range(10):
            data = bytearray(encode(message))
            at = random.randrange(len(data))
            data[at : at + random.choice([0, 1, 1, 99])] = random.randbytes(random.randrange(3))
            try:
                assert isinstance(decoder.decode(bytes(data)), msgspec.Struct)
            except ProtocolError:
                refused += 1
    assert 1000 < refused < 2000


@asynccontextmanager
async def joined(access, role, incoming):
    async with access.join(role, "rogue") as link, open_channel(link, incoming) as channel:
        yield channel


def signed(access, job, outcome=LIE, *, key=None, conductor=None, digest=None):
    digest = digest or job.request.digest()
    claim = work.claim(conductor or access.conductor, job.attempt, digest, outcome)
    signature = (key or access.key).sign(work.RESULTS, claim)
    return work.Results([(job.attempt, outcome)], claim, signature)


FORGERIES = {
    "another key": lambda access, job: signed(access, job, key=NodeKey.generate()),
    "another conductor": lambda access, job: signed(access, job, conductor="0" * 64),
    "another request": lambda access, job: signed(access, job, digest=bytes(32)),
    "altered": lambda access, job: replace(
        signed(access, job, Reply("8")), outcomes=[(job.attempt, LIE)]
    ),
    "replayed": lambda access, job: replace(
        signed(access, replace(job, attempt=job.attempt - 1)), outcomes=[(job.attempt, LIE)]
    ),
    "oversized": lambda access, job: signed(access, job, Reply("7" * (MAX_REPLY_BYTES + 1))),
    "a false limit": lambda access, job: signed(access, job, Failure(Kind.LIMIT, "stop")),
}


async def test_a_forged_result_ends_the_link_and_its_job_goes_elsewhere(league):
    access, results = league.access(league.invite()), []

    async def run():
        results.append(await league.run(batch(1)))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run)
        for forge in FORGERIES.values():
            async with joined(access, "worker", work.ToWorker) as channel:
                channel.post(OFFER)
                (job,) = await channel.receive()
                channel.post(forge(access, job))
                with trio.fail_after(10), pytest.raises(LinkClosed):
                    await channel.receive()
        await league.worker("honest")
    assert (results[0].status, results[0].answer) == ("complete", truths(1))


async def test_a_result_counts_once_and_only_from_the_worker_that_was_asked(league):
    access, other = league.access(league.invite()), league.access(league.invite())

    async def serve(channel, meddler):
        channel.post(OFFER)
        for answer in truths(2):
            (job,) = await channel.receive()
            meddler.post(signed(other, job))
            await trio.sleep(0.02)
            for outcome in (Reply(answer), Reply(answer), LIE):
                channel.post(signed(access, job, outcome))

    async with (
        joined(access, "worker", work.ToWorker) as channel,
        joined(other, "worker", work.ToWorker) as meddler,
        background() as nursery,
    ):
        nursery.start_soon(serve, channel, meddler)
        result = await league.run(batch(2))
    assert (result.answer, result.usage.calls) == (truths(2), 2)


async def test_a_frame_that_is_oversized_or_no_message_ends_the_link(league):
    for role in ("worker", "validator", "client"):
        access = league.access(league.invite(role))
        for frame in (bytes(MAX_FRAME_BYTES + 1), b"\xc1", b"\x91" * 100_000):
            async with access.join(role, "rogue") as link:
                await link.send(frame)
                with trio.fail_after(10), pytest.raises(LinkClosed):
                    await link.receive()
    await league.worker("honest")
    assert (await league.run(batch(2))).answer == truths(2)


@pytest.mark.parametrize("role", ["worker", "validator"])
async def test_nonsense_from_a_node_leaves_the_conductor_serving(league, role):
    access = league.access(league.invite(role))
    messages = nonsense(work.FromWorker, 120, 1)
    for at in range(0, len(messages), 4):
        async with joined(access, role, work.ToWorker) as channel:
            for message in messages[at : at + 4]:
                channel.post(message)
        await league.status()
    await league.worker("honest", model="real")
    assert (await league.run(batch(2), only_model="real")).answer == truths(2)


async def test_nonsense_from_a_client_leaves_the_conductor_serving(league):
    access, answered = league.access(league.invite("client")), set()
    for order in nonsense(control.FromClient, 100, 2):
        options = getattr(getattr(order, "spec", order), "options", None)
        if options and (options.model or options.root):
            continue  # it would rightly wait for the client's own worker
        async with joined(access, "client", control.ToClient) as channel:
            channel.post(order)
            with trio.fail_after(10):
                answered.update(map(type, await channel.receive()))
    assert {control.Rejected, control.Done} <= answered
    await league.worker("honest", model="real")
    assert (await league.run(batch(2), only_model="real")).answer == truths(2)


async def test_nonsense_from_a_sandbox_ends_only_its_own_run(league):
    """A trusted worker hosts the sessions here, and speaks in its sandboxes' place."""
    frames = map(encode, nonsense(sessions.FromSandbox, 150, 3))
    counts = chain([0], repeat(5))  # so that one session is sure to hear the last word

    async def host(channel):
        while True:
            for message in await channel.receive():
                if isinstance(message, work.StartSession):
                    for _, frame in zip(range(next(counts)), frames, strict=False):
                        channel.post(work.SessionFrame(message.session, frame))
                    channel.post(work.EndSession(message.session, "no more to say"))

    access = league.access(league.invite(trusted=True))
    async with joined(access, "worker", work.ToWorker) as channel, background() as nursery:
        channel.post(work.Offer((), sessions=64))
        nursery.start_soon(host, channel)
        await league.worker("honest")
        errors = [(await league.run("", text="some text")).error or "" for _ in range(30)]
    assert any("no more to say" in error for error in errors)
    assert not [error for error in errors if "frlm itself" in error]
    assert (await league.status())["honest"].state == "idle"
