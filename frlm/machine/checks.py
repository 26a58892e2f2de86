"""The checks of `frlm doctor`. Each says what it saw, or raises a FrlmError."""

import shlex
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import trio

from frlm import settings
from frlm.client.connecting import connect
from frlm.home import Home
from frlm.nodes.worker import OnPreparing, open_models
from frlm.services import check_no_conductor
from frlm_protocol.codec import Decoder, encode
from frlm_protocol.errors import FrlmError, LinkClosed, UsageError
from frlm_protocol.identity import NodeKey
from frlm_protocol.invites import InviteCode
from frlm_protocol.links.websocket import dial
from frlm_protocol.runs import Options
from frlm_protocol.sessions import CellDone, Exec, FromSandbox, Open
from frlm_traces.store import Store
from frlm_worker.models.local.cache import locate
from frlm_worker.models.local.manifest import MANIFEST_FILE
from frlm_worker.models.specs import EMBEDDED, parse_spec
from frlm_worker.sandbox.process import open_sandboxes
from frlm_worker.sandbox.sandbox import SandboxEnded, Sandboxes

ANSWER_TIMEOUT_S = 15
MIN_FREE_BYTES = 2**30
MAX_CLOCK_LAG_S = 60
POD_MEMORY_BYTES = 2**29  # less than a worker gives, since all of it is written to a snapshot
MEND_RELAY = "Check that the relay is up and takes any key, and that the conductor runs with it."
SANE_YEARS = range(2025, 2100)

# The allowed file shows that a failed read is the sandbox's doing.
_READS = """\
for path in {paths!r}:
    try:
        open(path).read()
        print("read")
    except OSError:
        print("denied")
"""


class Fault(FrlmError):
    """A fault with a remedy of its own, in place of its check's usual one."""

    def __init__(self, what: str, mend: str) -> None:
        super().__init__(what)
        self.mend = mend


@dataclass(frozen=True)
class Subject:
    """What is being examined."""

    home: Home
    options: Options
    on_preparing: OnPreparing


async def writable(subject: Subject) -> str:
    path = subject.home.path
    with tempfile.TemporaryFile(dir=path, buffering=0) as file:
        file.write(b"frlm")
    free_bytes = shutil.disk_usage(path).free
    seen = f"{path} has {free_bytes / 2**30:,.1f} GiB free"
    if free_bytes < MIN_FREE_BYTES:
        raise FrlmError(f"{seen}, under {MIN_FREE_BYTES / 2**30:g} GiB")
    return seen


async def store(subject: Subject) -> str:
    with Store(subject.home.path) as opened:
        with opened.transaction() as db:
            (mode,) = db.execute("PRAGMA journal_mode").fetchone()
        if mode != "wal":
            raise Fault(
                f"the journal is in {mode} mode, not WAL, so its readers and writers collide",
                "Set FRLM_HOME to a new folder on a local disk, not a network share.",
            )
    return "the journal opens for writing, in WAL mode"


async def keys(subject: Subject) -> str:
    home = subject.home
    if exposed := home.exposed():
        raise Fault(
            f"other users have rights to {', '.join(path.name for path in exposed)}",
            f"As their owner, run: chmod go= {shlex.join(map(str, exposed))}",
        )
    if (mode := home.path.stat().st_mode) & stat.S_IWOTH and not mode & stat.S_ISVTX:
        raise Fault(
            f"any user can replace the keys and settings in {home.path}",
            f"Run: chmod o-w {shlex.quote(str(home.path))}",
        )
    return f"only their owner can read the keys, journal and settings in {home.path}"


async def saved_settings(subject: Subject) -> str:
    settings.resolve(subject.home, {})
    return "frlm.toml and the FRLM_ variables are valid, where set"


async def clock(subject: Subject) -> str:
    now = datetime.fromtimestamp(time.time(), UTC)
    seen = f"{now:%Y-%m-%d %H:%M:%S} UTC"
    if now.year not in SANE_YEARS:
        raise FrlmError(f"the clock says {seen}, which cannot be right")
    if (lag_s := _newest_run(subject.home) - now.timestamp()) > MAX_CLOCK_LAG_S:
        raise FrlmError(f"the clock says {seen}, {lag_s:,.0f} s before the newest run began")
    match await _synchronised():
        case "yes":
            return f"{seen}, synchronised"
        case "no":
            raise FrlmError(f"the clock says {seen}, and is not synchronised")
        case _:
            return f"{seen}; the system does not say whether it is synchronised"


def _newest_run(home: Home) -> float:
    try:
        with Store(home.path) as opened:
            rows = opened.query("SELECT started FROM runs ORDER BY number DESC LIMIT 1")
    except FrlmError:  # the store's own check reports it
        return 0
    return float(rows[0][0]) if rows else 0


async def _synchronised() -> str | None:
    if shutil.which("timedatectl"):
        with trio.move_on_after(ANSWER_TIMEOUT_S):
            command = ["timedatectl", "show", "--property=NTPSynchronized", "--value"]
            done = await trio.run_process(
                command, capture_stdout=True, stderr=subprocess.DEVNULL, check=False
            )
            return done.stdout.decode(errors="replace").strip()
    return None


async def sandbox(_subject: Subject) -> str:
    with tempfile.TemporaryDirectory() as folder:
        allowed, forbidden = paths = [str(Path(folder, name)) for name in ("allowed", "forbidden")]
        for path in paths:
            await trio.Path(path).write_text("frlm")
        async with open_sandboxes() as sandboxes:
            done = await _run_cell(sandboxes, _READS.format(paths=[allowed, forbidden]), allowed)
    match done.output.split():
        case ["read", "denied"]:
            return "a program runs, reads its own file and is denied another"
        case [_, "read"]:
            raise FrlmError("a sandboxed program read a file that it was not given")
        case _:
            raise FrlmError(f"a sandboxed program could not read its own file {done.error or ''}")


async def pods(subject: Subject) -> str:
    from frlm_worker.pods.pool import open_pods

    async with open_pods(subject.home.pods, POD_MEMORY_BYTES, ready=0) as opened:
        done = await _run_cell(opened, "import numpy")
    if done.error:
        raise FrlmError(f"a pod could not run a program: {done.error}")
    return "a guest boots, is restored from its snapshot, and runs a program"


async def _run_cell(sandboxes: Sandboxes, code: str, *readable: str) -> CellDone:
    replies: Decoder[FromSandbox] = Decoder(FromSandbox)
    async with sandboxes.start(readable, ANSWER_TIMEOUT_S) as box:
        try:
            await box.send(encode(Open("", (), 0, ANSWER_TIMEOUT_S, may_recurse=False)))
            await box.send(encode(Exec(code, "<doctor>", 1000)))
            while not isinstance(reply := replies.decode(await box.receive()), CellDone):
                pass
        except SandboxEnded as error:
            raise FrlmError(str(error)) from error
    return reply


async def model(spec: str, subject: Subject) -> str:
    parsed = parse_spec(spec)
    if parsed == parse_spec(EMBEDDED):
        _, folder = locate(parsed.name)
        there = (folder / MANIFEST_FILE).exists()
        where = "is on disk" if there else "is not on disk; its first use will download it"
        return f"the embedded model {where}"
    options = Options(model=(spec,), window=subject.options.window)
    if spec == subject.options.root:
        options = Options(root=spec, window=options.window, root_window=subject.options.root_window)
    beside = []
    for other in (*subject.options.model, subject.options.root):
        with suppress(UsageError):  # which that model's own check reports
            if other and parse_spec(other):
                beside.append(other)
    async with open_models(options, subject.on_preparing, beside=beside) as (opened,):
        info = opened.backend.info
    at = f" at {info.server}" if info.server else ""
    return f"{info.name}{at} opens, with a window of {info.window_tokens:,} tokens"


async def conductor(subject: Subject) -> str:
    if not (subject.home.has_conductor() or subject.home.joined()):
        check_no_conductor(subject.home)
        return "none is running in this home; `ask` and `run` start their own"
    with trio.move_on_after(ANSWER_TIMEOUT_S):
        async with connect(home=subject.home.path) as client:
            await client.status()
        return "this home's conductor answers"
    raise LinkClosed(f"this home's conductor was silent for {ANSWER_TIMEOUT_S} s")


async def relay(url: str, subject: Subject) -> str:
    await _through([url], subject.home.key().public)
    return f"this home's conductor answers through {url}"


async def _through(relays: Sequence[str], conductor: str) -> None:
    """Opens a link under a key of its own, and waits for the conductor's challenge."""
    from frlm_protocol.nostr.link import open_multiplexer
    from frlm_protocol.nostr.pool import open_pool

    try:
        async with (
            open_pool(relays, NodeKey.generate().secret) as pool,
            open_multiplexer(pool) as links,
            links.dial(conductor) as link,
        ):
            await link.receive()
    except LinkClosed as error:
        raise Fault(str(error), MEND_RELAY) from error


async def invite(code: str, _subject: Subject) -> str:
    decoded = InviteCode.decode(code)
    # Only a hello would use the invite up, and none is sent.
    if decoded.relays:
        await _through(decoded.relays, decoded.conductor)
        return f"its conductor answers through {', '.join(decoded.relays)}"
    async with dial(decoded.addresses, decoded.pin):
        return "its conductor answers, with the certificate that it pins"
