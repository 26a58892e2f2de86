"""An errand is one cell in a sandbox of its own, with no context and no conductor to ask."""

from frlm_protocol.codec import Decoder, encode
from frlm_protocol.sessions import CellDone, Exec, FromSandbox, Open
from frlm_worker.sandbox.sandbox import Sandboxes

_FRAMES: Decoder[FromSandbox] = Decoder(FromSandbox)


async def run_errand(
    sandboxes: Sandboxes, cell: Exec, query: str, timeout_s: float
) -> CellDone | None:
    """None if the cell turns to a conductor. Raises SandboxError, SandboxEnded or ProtocolError."""
    async with sandboxes.start((), timeout_s) as sandbox:
        await sandbox.send(encode(Open(query, (), 0, timeout_s, may_recurse=False)))
        await sandbox.send(encode(cell))
        message = _FRAMES.decode(await sandbox.receive())
    return message if isinstance(message, CellDone) else None
