"""Confines the calling process on macOS, for good, with a deny-by-default Seatbelt profile."""

import ctypes
import os
from collections.abc import Iterable, Sequence

from frlm_protocol.errors import SandboxError

SYSTEM_PATHS = (
    *("/System/Library", "/usr/lib", "/System/Volumes/Preboot/Cryptexes/OS"),
    *("/opt/homebrew/Cellar", "/usr/local/Cellar"),  # the libraries of Homebrew's Python
    *("/etc/localtime", "/etc/apache2/mime.types", "/dev/urandom"),
)

# sysctl is narrow because `kern.procargs2` holds the environment of the user's other processes.
_BASE_PROFILE = """\
(version 1)
(deny default)
(deny process-info*)
(allow process-info* (target self))
(allow signal (target self))
(allow file-read-metadata)
(allow file-read* file-write-data (literal "/dev/null"))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
  (sysctl-name-prefix "kern.os") (sysctl-name "kern.version") (sysctl-name "kern.hostname"))
"""

_libc = ctypes.CDLL(None, use_errno=True)


def confine(libraries: Sequence[str], readable: Sequence[str], scratch: str) -> None:
    text = os.fsencode(profile((*SYSTEM_PATHS, *libraries), readable, scratch))
    error = ctypes.c_char_p()
    if _libc.sandbox_init(text, ctypes.c_uint64(0), ctypes.byref(error)) != 0:
        raise SandboxError(f"Seatbelt refused its profile ({os.fsdecode(error.value or b'')})")


def profile(libraries: Iterable[str], readable: Iterable[str], scratch: str) -> str:
    rules = [
        *(f"(allow file-read* file-map-executable (subpath {_quoted(p)}))" for p in libraries),
        *(f"(allow file-read* (literal {_quoted(path)}))" for path in readable),
        f"(allow file-read* file-write* (subpath {_quoted(scratch)}))",
    ]
    return _BASE_PROFILE + "\n".join(rules)


def memory_bytes(pid: int) -> int:
    """A process's physical footprint, which counts compressed memory and not mapped files."""
    usage = (ctypes.c_uint64 * 12)()  # struct rusage_info_v0
    if _libc.proc_pid_rusage(pid, 0, usage) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(usage[9])  # ri_phys_footprint


def _quoted(path: str) -> str:
    """Seatbelt matches resolved paths, which a profile gives as Scheme strings."""
    escaped = os.path.realpath(path).replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'
