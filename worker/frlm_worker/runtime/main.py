"""The runtime's entry point: serves one session over a socket."""

import socket
import sys
from contextlib import suppress
from types import ModuleType

from frlm_protocol.errors import ProtocolError
from frlm_protocol.sessions import Exec, Open
from frlm_worker.runtime.cells import Cells
from frlm_worker.runtime.channel import Channel
from frlm_worker.runtime.dispatch import Dispatcher
from frlm_worker.runtime.documents import Documents
from frlm_worker.runtime.session import Session
from frlm_worker.runtime.watchdog import CellEnded, Watchdog


def serve(sock: socket.socket) -> None:
    """Returns when the socket closes.

    Call it in the main thread of a process that does nothing else: it takes over `__main__`,
    SIGALRM and the standard streams.
    """
    program = ModuleType("__main__")
    watchdog = Watchdog(vars(program))
    channel = Channel(sock, watchdog)
    dispatcher = Dispatcher(channel, watchdog)
    channel.start(dispatcher.receive, dispatcher.retract)
    cells = None
    host = sys.modules["__main__"], sys.stdin, sys.stdout, sys.stderr
    sys.modules["__main__"] = program  # where pickle and dataclasses look for the program's classes
    try:
        while command := channel.next_command():
            if isinstance(command, Open) and cells is None:
                dispatcher.journalled = command.journalled
                documents = Documents(command.documents, channel)
                session = Session(command, channel, watchdog, dispatcher, documents, vars(program))
                Session.active, cells = session, Cells(session)
            elif isinstance(command, Exec) and cells is not None:
                with suppress(CellEnded):  # the socket closed
                    channel.send(cells.run(command))
            else:
                raise ProtocolError(f"the conductor sent {type(command).__name__} out of turn")
    finally:
        sys.modules["__main__"], sys.stdin, sys.stdout, sys.stderr = host
    if channel.crash:
        raise channel.crash
