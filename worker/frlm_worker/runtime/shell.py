"""`shell`, as a program sees it. The conductor has the command run in the session's workspace."""

from dataclasses import dataclass

from frlm_protocol.sessions import Shell
from frlm_protocol.workspaces import MAX_COMMAND_BYTES
from frlm_worker.runtime.session import current
from frlm_worker.runtime.values import checked_text, encodable, size_bytes


@dataclass(frozen=True)
class ShellResult:
    returncode: int
    stdout: str
    stderr: str

    def __str__(self) -> str:
        streams = [text.removesuffix("\n") for text in (self.stdout, self.stderr) if text]
        return "\n".join([*streams, f"[returncode {self.returncode}]"])


def shell(command: str, timeout: float | None = None) -> ShellResult:
    """Runs a command in this session's copy of the `--workspace`, from its top folder.

    It is stopped after `timeout` seconds, or `--cell-timeout` if that is sooner.
    """
    command = encodable(checked_text("the command", command))
    if (size := size_bytes(command)) > MAX_COMMAND_BYTES:
        raise ValueError(f"the command is {size:,} bytes, the limit {MAX_COMMAND_BYTES:,}")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise ValueError(f"timeout is a number of seconds above 0, not {timeout!r:.80}")
    found = current().channel.look_up(Shell(command, timeout and float(min(timeout, 10**9))))
    returncode, stdout, stderr = (each.decode(errors="replace") for each in found.data)
    return ShellResult(int(returncode), stdout, stderr)
