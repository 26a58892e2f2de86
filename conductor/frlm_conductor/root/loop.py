"""The root loop: a model writes cells and reads their output until one gives a final value.

All I/O goes through a `RootIO`. A replay does not come here: it runs the cells that were recorded.
"""

from dataclasses import dataclass
from typing import Protocol

from frlm_conductor.root import prompts
from frlm_conductor.root.endings import assigned_names, ending_cell
from frlm_conductor.root.history import History
from frlm_conductor.root.prompts import PromptInputs, clip
from frlm_conductor.root.replies import ParsedReply, parse_reply
from frlm_protocol.calls import Failure, Kind, Request
from frlm_protocol.sessions import CellDone

__all__ = ["Ending", "PromptInputs", "RootIO", "run_root"]

MAX_CELLS_PER_REPLY = 32
MAX_REASKS = 3  # in a row, after replies that were empty or cut short
MAX_TIGHTENINGS = 4  # in a row, after the model found the history too long
TURNS_AFTER_LIMIT = 2

_REASK_NOTES = {
    Kind.BROKEN: prompts.EMPTY,
    Kind.INVALID: prompts.EMPTY,
    Kind.CUT_SHORT: prompts.CUT_SHORT,
}


class RootIO(Protocol):
    async def decode(self, request: Request, *, urgent: bool) -> str | Failure:
        """One root turn, which is `urgent` if it says to finish. The scheduler has retried it."""

    async def execute(self, code: str, max_output_chars: int) -> CellDone:
        """If the sandbox died, a fresh one is there and `error` says that variables were lost."""

    def limit_reached(self) -> str | None:
        """The limit, such as "--max-calls", once the run may make no more sub-queries."""


@dataclass(frozen=True)
class Ending:
    final: str | None  # JSON text
    forced: bool = False  # it came from the last-chance turn, or the turns ran out
    error: str | None = None  # why there is no final


async def run_root(io: RootIO, inputs: PromptInputs) -> Ending:
    root = _Root(io, inputs)
    turns_left = inputs.max_turns
    stopped_by = f"--max-turns ({inputs.max_turns})"
    note = ""
    while turns_left > 0:
        turns_left -= 1
        reply = await root.ask(note)
        if isinstance(reply, Failure):
            return Ending(None, error=_explain(reply))
        if (final := await root.act(reply)) is not None:
            return Ending(final)
        if not note and (limit := io.limit_reached()):
            note = prompts.limit_note(limit)
            if turns_left > TURNS_AFTER_LIMIT:
                turns_left, stopped_by = TURNS_AFTER_LIMIT, limit

    reply = await root.ask(note, prompts.LAST_TURN)
    if isinstance(reply, Failure):
        return Ending(None, forced=True, error=_explain(reply))
    if not reply.cells and reply.ending is None:
        reply = ParsedReply(reply.text, (f"FINAL({reply.text!r})",), None)
    if (final := await root.act(reply)) is not None:
        return Ending(final, forced=True)
    error = f"the root model gave no answer within {stopped_by}; raise it, or try another --root"
    return Ending(None, forced=True, error=error)


def _explain(failure: Failure) -> str:
    if failure.kind is Kind.TOO_LONG:
        return (
            f"the root's prompt does not fit even when shortened: {failure.message}; "
            "check --window, or name a --root with a larger one"
        )
    return f"the root model failed: {failure.message}"


class _Root:
    """The two halves of a turn, and what they remember."""

    def __init__(self, io: RootIO, inputs: PromptInputs) -> None:
        self._io = io
        self._history = History(inputs)
        self._assigned: set[str] = set()

    async def ask(self, *notes: str) -> ParsedReply | Failure:
        """The model's next usable reply. Asking again uses up no turn."""
        reasks = tightenings = 0
        reask_note = ""
        while True:
            request = self._history.request(reask_note, *notes)
            outcome = await self._io.decode(request, urgent=any(notes))
            if isinstance(outcome, str):
                reply = parse_reply(outcome)
                if reply.text:
                    return reply
                outcome = Failure(Kind.BROKEN, "its reply was empty, or held only reasoning")
            if outcome.kind is Kind.TOO_LONG and tightenings < MAX_TIGHTENINGS:
                tightenings += 1
                self._history.tighten()
            elif outcome.kind in _REASK_NOTES and reasks < MAX_REASKS:
                reasks += 1
                # The count makes each request new, or a model at temperature 0 would repeat itself.
                reask_note = f"{_REASK_NOTES[outcome.kind]} (Attempt {reasks + 1}.)"
            else:
                return outcome

    async def act(self, reply: ParsedReply) -> str | None:
        """Runs a reply. Returns its final value, or else adds what happened to the history."""
        report = []
        clean = True
        for code in reply.cells:
            self._assigned |= assigned_names(code)
        for number, code in enumerate(reply.cells, 1):
            done = await self._execute(code)
            if done.final is not None:
                return done.final
            label = "Output" if len(reply.cells) == 1 else f"Output of block {number}"
            report.append(f"{label}:\n{self._describe(done)}")
            left = len(reply.cells) - number
            if done.error is not None or (left and number == MAX_CELLS_PER_REPLY):
                clean = False
                why = "this one failed" if done.error else f"a reply may have only {number}"
                if left:
                    report.append(prompts.skipped_note(left, why))
                break

        if reply.ending is not None:
            verdict = prompts.GUESSED
            cell = ending_cell(reply.ending, self._assigned, accept_text=not reply.cells)
            if clean and cell is not None:
                done = await self._execute(cell)
                if done.final is not None:
                    return done.final
                if done.error is not None:
                    verdict = f"Your FINAL failed:\n{self._describe(done)}"
            report.append(verdict)
        self._history.add(reply.text, "\n\n".join(report) or prompts.NO_CODE)
        return None

    async def _execute(self, code: str) -> CellDone:
        return await self._io.execute(code, self._history.max_output_chars)

    def _describe(self, done: CellDone) -> str:
        error = clip(done.error or "", self._history.max_output_chars)
        return "\n".join(filter(None, [done.output.rstrip(), error.rstrip()])) or "(nothing)"
