"""The root loop: a model writes cells and reads their output until one gives a final value.

All I/O goes through a `RootIO`. A replay does not come here: it runs the cells that were recorded.
"""

from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from frlm_conductor.root import prompts
from frlm_conductor.root.endings import assigned_names, ending_cell, read_value
from frlm_conductor.root.guesses import Evidence
from frlm_conductor.root.hints import hint_for
from frlm_conductor.root.history import History
from frlm_conductor.root.prompts import PromptInputs, clip
from frlm_conductor.root.replies import ParsedReply, ProseEnding, parse_reply
from frlm_protocol.calls import Failure, Kind, Request
from frlm_protocol.sessions import CellDone

__all__ = ["Ending", "PromptInputs", "RootIO", "run_root"]

MAX_CELLS_PER_REPLY = 32
MAX_REASKS = 3  # in a row, after replies that were empty or cut short
MAX_TIGHTENINGS = 4  # in a row, after the model found the history too long
MAX_GUESSES = 4  # the last ends the session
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

    async def refusal(self, final: str) -> str | None:
        """Why the caller refuses a value that fits the schema."""

    def limit_reached(self) -> str | None:
        """The limit, such as "--max-calls", once the run may make no more sub-queries."""

    def budget_left(self) -> str:
        """In words, or "" if the root is not told."""


class Ending(Struct, frozen=True):
    final: str | None  # JSON text
    forced: bool = False  # it came from the last-chance turn, or the turns ran out
    error: str | None = None  # why there is no final
    doubt: str | None = None  # why the final is not to be relied on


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
        if ending := await root.act(reply):
            return ending
        if not note and (limit := io.limit_reached()):
            note = prompts.limit_note(limit)
            if turns_left > TURNS_AFTER_LIMIT:
                turns_left, stopped_by = TURNS_AFTER_LIMIT, limit

    reply = await root.ask(note, prompts.LAST_TURN)
    if isinstance(reply, Failure):
        return Ending(None, forced=True, error=_explain(reply))
    if not reply.cells and reply.ending is None:
        reply = ParsedReply(reply.text, (), ProseEnding(reply.text, quoted=not inputs.schema))
    if ending := await root.act(reply, is_last=True):
        return replace(ending, forced=True)
    error = f"the root model gave no answer within {stopped_by}; raise it, or try another --root"
    if root.misfit:
        error += f". Its last value was refused: {root.misfit}"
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
        self._inputs = inputs
        self._budget = io.budget_left()
        self._history = History(inputs, self._budget)
        self._evidence = Evidence(
            " ".join(
                text
                for turn in inputs.earlier
                if turn.answer not in ("", "null")
                for text in (turn.question, turn.answer, *(output for _, output in turn.cells))
            )
        )
        self._guesses = 0
        self.misfit: str | None = None  # why the latest final value did not fit the schema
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

    async def act(self, reply: ParsedReply, *, is_last: bool = False) -> Ending | None:
        """Runs a reply. Unless that ends the session, adds what happened to the history."""
        codes = list(reply.cells[:MAX_CELLS_PER_REPLY])
        for code in codes:
            self._assigned |= assigned_names(code)
        if reply.ending and len(codes) == len(reply.cells):
            codes.append(ending_cell(reply.ending, self._assigned, self._inputs.schema))
        cells, report = await self._run(reply, codes)
        if cells and (final := cells[-1].final) is not None:
            outcome = await self._judge(final, cells, codes[len(cells) - 1], is_last)
            if isinstance(outcome, Ending):
                return outcome
            report.append(prompts.NOT_ACCEPTED + outcome)
            if cells[-1].rows:
                report.append(prompts.ROWS_HELD)
        self._evidence.shown(cells)
        if (budget := self._io.budget_left()) != self._budget:
            self._budget = budget
            report.append(f"Budget left: {budget}.")
        self._history.add(reply.text, "\n\n".join(report) or prompts.NO_CODE)
        return None

    async def _run(self, reply: ParsedReply, codes: list[str]) -> tuple[list[CellDone], list[str]]:
        """Runs cells until one fails or gives a final value, and says what each printed."""
        cells, report = [], []
        for number, code in enumerate(codes, 1):
            cells.append(done := await self._io.execute(code, self._history.max_output_chars))
            if number <= len(reply.cells):
                label = "Output" if len(reply.cells) == 1 else f"Output of block {number}"
                report.append(f"{label}:\n{self._describe(done)}")
            elif done.error is not None:
                report.append(f"Your FINAL failed:\n{self._describe(done)}")
            if done.final is not None:
                return cells, report
            if done.error is not None:
                break
        if (left := len(reply.cells) - len(cells)) > 0:
            why = "this one failed" if cells[-1].error else f"a reply may have only {len(cells)}"
            report.append(prompts.skipped_note(left, why))
        elif reply.ending and not left:
            report.append(prompts.AFTER_ERROR)
        return cells, report

    async def _judge(
        self, final: str, cells: list[CellDone], code: str, is_last: bool
    ) -> Ending | str:
        """The session's ending, or else what the root is told of its final value."""
        objection = self._evidence.objection(cells, code) if self._inputs.has_text else None
        self.misfit = None
        if (schema := self._inputs.schema) and final != "null":
            fit = read_value(schema, final)
            self.misfit = (
                fit.message.replace("the reply", "it")
                if isinstance(fit, Failure)
                else await self._io.refusal(final)
            )
        self._guesses += objection is not None
        if objection and objection.is_guess and self._guesses >= MAX_GUESSES:
            error = f"no answer, only guesses: {objection.to_user}; try another --root"
            return Ending(None, error=error)
        if self.misfit:
            return f"{self.misfit}." + (f" Also, {objection.to_root}" if objection else "")
        if objection and not (is_last or self._guesses >= MAX_GUESSES):
            return objection.to_root
        return Ending(final, doubt=objection and objection.to_user)

    def _describe(self, done: CellDone) -> str:
        parts = [done.output.rstrip()]
        if done.error:
            parts.append(clip(done.error, self._history.max_output_chars).rstrip())
            if hint := hint_for(done.error):
                parts.append(f"Hint: {hint}")
            if done.rows:
                parts.append(prompts.taken_back_note(done.rows))
        return "\n".join(filter(None, parts)) or "(nothing)"
