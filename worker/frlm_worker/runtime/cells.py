"""Runs cells, one after another, in one namespace."""

import ast
import io
import linecache
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, ModuleType

from msgspec.structs import asdict

from frlm_protocol.functions import function_names, reader_names
from frlm_protocol.sessions import CellDone, Doubt, Exec
from frlm_worker.runtime import api, printing
from frlm_worker.runtime.caller_tools import stand_in_for
from frlm_worker.runtime.determinism import Clock, program_builtins
from frlm_worker.runtime.functions import nested
from frlm_worker.runtime.grounding import Grounding, Grounds
from frlm_worker.runtime.modules import OwnModules
from frlm_worker.runtime.output import Output, shortened
from frlm_worker.runtime.saving import WrittenFiles
from frlm_worker.runtime.session import Session
from frlm_worker.runtime.sources import Sources
from frlm_worker.runtime.texts import Files
from frlm_worker.runtime.watchdog import CellTimeout

MAX_ERROR_CHARS = 8000
# Given up when a cell runs out of memory, so that there is room to say so.
RESERVE_BYTES = 16 * 2**20

# With one of these, code can reach a variable by a name that it holds in a string.
_INDIRECT = frozenset({"eval", "exec", "globals", "locals", "vars", "FINAL_VAR"})


def _may_read_context(codes: list[CodeType], source: str) -> bool:
    names = {name for top in codes for code in nested(top) for name in code.co_names}
    return "context" in names or bool(names & _INDIRECT and "context" in source)


class Cells:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._clock = Clock()
        self._output = Output()
        self._filenames: set[str] = set()
        self._reserve = b""
        session.reserved.update(
            {name: getattr(api, name) for name in function_names(reserved=True)},
            query=session.opened.query,
            arguments=asdict(session.opened.arguments),
            files=Files(session.documents),
        )
        # As built-ins, these give way to a variable of the same name.
        self._unreserved = {name: getattr(api, name) for name in function_names(reserved=False)}
        tools = {tool.name: stand_in_for(tool) for tool in session.opened.tools}
        self._unreserved |= {"params": dict(session.opened.arguments.param or {})} | tools
        self._modules_to_install = session.opened.modules
        builtins = program_builtins(session.opened.seed, self._clock)
        session.namespace["__builtins__"] = builtins | self._unreserved
        predefined = [*session.reserved, *session.namespace["__builtins__"]]
        self._grounding = Grounding(["context", "files", *reader_names(), *tools], predefined)
        self._grounds = Grounds()
        self._shows_text = False
        self._running: list[CodeType] = []  # the cell's top level
        self._written = WrittenFiles() if session.opened.saves_written else None
        self._rewrite: Callable[[list[ast.stmt]], list[ast.stmt]] = list
        if session.opened.is_scout:
            from frlm_worker.runtime.ahead.rewriting import Rewriter
            from frlm_worker.runtime.ahead.tracker import Tracker

            session.tracker = Tracker(session.namespace, lambda: session.channel.send(Doubt()))
            session.tracker.install()
            self._rewrite = Rewriter(session.tracker).rewrite
        self._restore_names()
        self._install_env()
        threading.excepthook = self._report_thread

    def run(self, cell: Exec) -> CellDone:
        session = self._session
        session.final, session.emitted_rows, self._grounds = None, 0, Grounds()
        self._shows_text = False
        self._output.on_text = self._note_printing if cell.interactive else None
        session.is_rebuilding = cell.earlier_query is not None
        query = cell.earlier_query or session.opened.query
        session.namespace["query"] = session.reserved["query"] = query
        if cell.interactive:
            session.namespace["__builtins__"]["print"] = printing.print
            sys.displayhook = printing.display
        self._clock.start_cell(cell.clock)
        self._output.reset(cell.max_output_chars)
        sys.stdin, sys.stdout, sys.stderr = io.StringIO(), self._output, self._output
        error = self._execute(cell)
        self._output.on_text = None
        if session.final is not None:
            error = None  # it only unwound the cell
        answer = session.namespace.get("answer")
        if isinstance(answer, dict) and "ready" in answer:
            error = self._take_answer(answer, error)
        if session.is_rebuilding:
            session.sources = Sources(session.documents)
        self._see_to_files()
        for name in self._restore_names():
            if cell.interactive and session.final is None:
                self._output.write(f"[`{name}` is predefined and was put back; use another name]\n")
        return CellDone(
            output=self._output.getvalue(),
            error=error and shortened(error, MAX_ERROR_CHARS),
            final=session.final,
            sources=session.sources.all(),
            gaps=session.dispatcher.gaps() + session.added_gaps.all(),
            clock=tuple(self._clock.readings),
            rows=session.emitted_rows,
            shows_text=self._shows_text,
            computes_final=self._grounds.computes_final,
        )

    def _execute(self, cell: Exec) -> str | None:
        """Returns the cell's error, if it has one."""
        session = self._session
        try:
            self._refill_reserve()
            if modules := self._modules_to_install:
                self._modules_to_install = {}
                OwnModules(modules, self._run_module).install()
            codes = self._running = self._compile(cell)
            session.functions.add_cell(codes, cell.code)
            if _may_read_context(codes, cell.code):
                session.namespace["context"] = session.reserved["context"] = session.context
            with session.watchdog.watching(session.opened.cell_timeout_s):
                for code in codes:
                    exec(code, session.namespace)
                session.watchdog.check()  # the cell may have swallowed its timeout
        except SystemExit as stop:
            if isinstance(stop.code, str) and stop.code.strip() and not cell.interactive:
                return stop.code  # it is for the program's user, as in Python itself
            if stop.code not in (0, None):
                return self._traceback(stop)
        except BaseException as error:
            if isinstance(error, MemoryError):
                self._reserve = b""
                error.args = error.args or ("the sandbox is out of memory; keep less at once",)
            return self._traceback(error)
        return None

    def _note_printing(self) -> None:
        """It shows the text if the statement that prints uses it. Any may have started a thread."""
        lines = self._grounds.showing_lines
        stack = traceback.walk_stack(sys._getframe())
        line = next((line for frame, line in stack if frame.f_code in self._running), None)
        if line in lines or (lines and line is None):
            self._shows_text, self._output.on_text = True, None

    def _run_module(self, module: ModuleType, path: str, source: str) -> None:
        """A module has what its program has predefined, and the same recorded clock."""
        session = self._session
        codes = self._compile(Exec(source, path, 0))
        session.functions.add_cell(codes, source)
        predefined = session.namespace["__builtins__"] | session.reserved
        if _may_read_context(codes, source):
            predefined["context"] = session.context
        vars(module).update(__builtins__=predefined, __file__=path)
        if session.tracker:
            session.tracker.add_module(vars(module))
        exec(codes[0], vars(module))

    def _see_to_files(self) -> None:
        session = self._session
        if self._written and session.is_rebuilding:
            self._written.pass_over()
        elif self._written and session.final is not None and (files := self._written.unsaved()):
            with suppress(CellTimeout), session.watchdog.watching(session.opened.cell_timeout_s):
                self._written.save(files)

    def _refill_reserve(self) -> None:
        try:
            self._reserve = self._reserve or bytes(RESERVE_BYTES)
        except MemoryError:
            return  # this cell may be the one that frees some

    def _compile(self, cell: Exec) -> list[CodeType]:
        self._filenames.add(cell.filename)
        lines = io.StringIO(cell.code, newline=None).readlines()
        linecache.cache[cell.filename] = (len(cell.code), None, lines, cell.filename)
        tree = ast.parse(cell.code, cell.filename)
        if cell.interactive:
            self._grounds = self._grounding.follow(tree)
        shown = []
        if cell.interactive and tree.body and isinstance(tree.body[-1], ast.Expr):
            last = ast.Interactive(self._rewrite([tree.body.pop()]))
            shown = [compile(last, cell.filename, "single")]
        tree.body = self._rewrite(tree.body)
        return [compile(tree, cell.filename, "exec"), *shown]

    def _take_answer(self, answer: dict[str, object], error: str | None) -> str | None:
        """A cell that failed may have set `ready` and not `content`, so its `ready` is void."""
        try:
            if answer["ready"]:
                answer["ready"] = False
                if error is None and self._session.final is None:
                    self._session.set_final(answer["content"])
        except KeyError:
            return 'answer["ready"] is set, but answer["content"] is not'
        except (TypeError, ValueError) as problem:
            return f"`answer` cannot be the final value: {problem}"
        return error

    def _restore_names(self) -> list[str]:
        """Returns those that the cell had bound to something else."""
        namespace, reserved = self._session.namespace, self._session.reserved
        rebound = [name for name, own in reserved.items() if namespace.get(name, own) is not own]
        namespace.update(reserved)
        # Not reserved: after `answer = 42`, a later `FINAL(answer)` must not give an empty dict.
        namespace.setdefault("answer", {"content": "", "ready": False})
        return rebound

    def _install_env(self) -> None:
        """Makes `frlm.env` importable, though the real `frlm` cannot be read from a sandbox."""
        session = self._session

        def variable(name: str) -> object:
            if name == "context":
                return session.context
            if name == "answer":
                return session.namespace["answer"]
            raise AttributeError(f"module 'frlm.env' has no attribute {name!r}")

        package, env = ModuleType("frlm"), ModuleType("frlm.env")
        vars(env).update(session.reserved | self._unreserved, __getattr__=variable)
        vars(package).update(env=env, __path__=[])
        sys.modules.update({"frlm": package, "frlm.env": env})

    def _report_thread(self, ended: threading.ExceptHookArgs) -> None:
        if ended.exc_value is not None and not isinstance(ended.exc_value, SystemExit):
            self._output.write(f"Exception in a thread:\n{self._traceback(ended.exc_value)}")

    def _traceback(self, error: BaseException) -> str:
        report = traceback.TracebackException.from_exception(error)
        unvisited = [report]
        while unvisited:
            each = unvisited.pop()
            each.stack[:] = [frame for frame in each.stack if frame.filename in self._filenames]
            linked = [each.__cause__, each.__context__, *(each.exceptions or ())]
            unvisited += [other for other in linked if other]
        text = "".join(report.format())
        return text.replace(f"{CellTimeout.__module__}.", "").replace("frlm.env.Sub", "Sub")
