"""`--detach`: the command returns once the run has started, and until then fails as usual."""

import os
import signal
import sys

from frlm.cli.terminal import say, show, show_json
from frlm.client.events import Started


class Detacher:
    """Forks. The shell waits for the parent, which waits for the child to start a run, or end."""

    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        started, self._tell_started = os.pipe()
        if child := os.fork():
            os.close(self._tell_started)
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the child gets it too, and answers it
            if os.read(started, 1):
                os._exit(0)
            os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    def leave(self, started: Started) -> None:
        if self._as_json:
            show_json({"run": started.run, "status": "running"})
        else:
            show(started.run)
        say(f"Follow it with `frlm attach {started.run}`.")
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            os.dup2(nowhere, stream.fileno())
        os.write(self._tell_started, b".")
        if not started._held_here:
            os._exit(0)
