"""Whether a step of a program is answered by the journal, or taken for real. It does no I/O.

Each step has a key, by which a resumed or replayed run finds it in the journal again.
"""

import hashlib
from collections import Counter
from enum import Enum, auto
from typing import Self

from frlm_conductor.runs.state import limit_failure
from frlm_protocol import sessions
from frlm_protocol.calls import Failure, Kind
from frlm_protocol.codec import encode
from frlm_protocol.errors import FrlmError
from frlm_protocol.runs import Options

# Two keys that no span has, after a session's path: a replay can stop at either.
START, END = "/start", "/end"
NOT_RECORDED = Failure(
    Kind.NO_WORKER, "the journal has no answer to this, and a replay asks no model"
)
_KEY_BYTES = 12


class Diverged(FrlmError):
    """A replay's program did something that the journal does not hold."""

    span_id: int | None = None

    def within(self, span_id: int | None) -> Self:
        """Names the recorded span in which it happened, unless a narrower one is named."""
        self.span_id = self.span_id or span_id
        return self


class Mode(Enum):
    LIVE = auto()  # a new or a resumed run
    REPLAY = auto()  # no model is asked
    PROMPT = auto()  # a replay has stopped at its breakpoint, and runs what its user types


class Step(Enum):
    SUB_QUERY = auto()
    TURN = auto()  # of the root model
    CHILD = auto()
    LOOKUP = auto()  # a search, a question about fragments, a caller's tool or a command


class Action(Enum):
    RECORDED = auto()
    LIVE = auto()
    DIVERGED = auto()
    BREAK = auto()


# A step that the journal holds is RECORDED. This is what becomes of one that it does not hold.
# A child run leaves nothing to answer with: it runs again, and its own steps are looked up.
_UNRECORDED: dict[Mode, dict[Step, Action | Failure]] = {
    Mode.LIVE: dict.fromkeys(Step, Action.LIVE),
    Mode.REPLAY: {
        Step.SUB_QUERY: Action.DIVERGED,
        Step.TURN: Action.DIVERGED,
        Step.CHILD: Action.LIVE,
        Step.LOOKUP: Action.DIVERGED,
    },
    Mode.PROMPT: {
        Step.SUB_QUERY: NOT_RECORDED,
        Step.TURN: NOT_RECORDED,
        Step.CHILD: NOT_RECORDED,
        Step.LOOKUP: Action.LIVE,
    },
}


class Replay:
    def __init__(self, mode: Mode, refusals: dict[Step, Failure] | None = None) -> None:
        """`refusals` answer any unrecorded step of a run that was cut off by a limit."""
        self.mode = mode
        self.went_live = False  # a model was asked something that the journal did not hold
        self.is_rebuilding = False  # a follow-up is running the earlier turns' cells again
        self.breakpoint: str | None = None  # a key
        self._due_in: str | None = None  # the session that has come to the breakpoint
        self._last_refusals = refusals or {}
        self._refusals: dict[tuple[str, Step], Failure] = {}

    @property
    def is_replay(self) -> bool:
        return self.mode is not Mode.LIVE

    @property
    def has_breakpoint(self) -> bool:
        return self.breakpoint is not None or self._due_in is not None

    def decide(
        self, step: Step, path: str, key: str, *, recorded: bool, refusal: Failure | None = None
    ) -> Action | Failure:
        """A failure refuses the step. `refusal` is the one that the journal holds under `key`.

        The journal holds only the first step that a limit refused in a session, or a batch of a
        million would leave as many spans. The unrecorded steps after that one were refused too.
        """
        if self.breakpoint and self.reaches(key) and step is not Step.TURN:
            return Action.BREAK  # a turn is taken first, so that its reply can be looked at
        if recorded:
            return Action.RECORDED
        if self.mode is Mode.REPLAY:
            if refusal:
                self._refusals[path, step] = refusal
            if refusal := self._refusals.get((path, step)) or self._last_refusals.get(step):
                return refusal
        return _UNRECORDED[self.mode][step]

    def admitted(self, step: Step, path: str, refusal: Failure | None) -> bool:
        """The limits' word on a LIVE step. True if that refusal must go into the journal."""
        if refusal is None:
            self.went_live |= step is not Step.CHILD
            return False
        is_new = self._refusals.get((path, step)) != refusal
        self._refusals[path, step] = refusal
        return is_new

    def reaches(self, key: str) -> bool:
        """True once, at the breakpoint. That key's session is then due to stop."""
        if key != self.breakpoint:
            return False
        self.breakpoint, self._due_in = None, key.rpartition("/")[0]
        return True

    def is_due(self, path: str) -> bool:
        return path == self._due_in


def refusals_after(
    stopped_by: str | None, options: Options, *, counted_out: bool
) -> dict[Step, Failure]:
    """What answers the unrecorded steps in the replay of a run that a limit stopped.

    A halted run may have been cut off anywhere. And release 0.1.0 recorded no refusal, so
    `counted_out` says that a journal holds none although its run met --max-calls.
    """
    if stopped_by in ("timeout", "confirm-above"):
        return dict.fromkeys((Step.SUB_QUERY, Step.TURN), limit_failure(stopped_by, options))
    return {Step.SUB_QUERY: limit_failure("max-calls", options)} if counted_out else {}


class JournalKeys:
    """One session's keys. `docs/architecture.md` gives their form, which is a stored format."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.rewound = False  # at a replay's prompt, each call is taken for the first of its kind
        self.turns = self.cells = 0
        self._seen: Counter[bytes] = Counter()

    def of_sub_query(self, call: sessions.Call, digest: bytes) -> str:
        if call.claimed is not None:
            digest = _hash([digest, call.claimed, call.policy])
        if call.venue:
            digest = _hash([digest, call.venue])
        return self._next(digest)

    def of_child(self, asked: sessions.Recurse) -> str:
        """It is also the path of the child's session."""
        return self._next(_hash([asked.prompt, asked.parts]))

    def of_action(self, asked: sessions.CallTool | sessions.Shell) -> str:
        return self._next(_hash(asked))

    def of_turn(self) -> str:
        self.turns += 1
        return f"{self.path}/turn{self.turns}"

    def of_cell(self, code: str) -> str:
        self.cells += 1
        return f"{self.path}/cell{self.cells}.{hashlib.sha256(code.encode()).hexdigest()[:16]}"

    def _next(self, digest: bytes) -> str:
        short = digest[:_KEY_BYTES]
        occurrence = 0 if self.rewound else self._seen[short]
        self._seen[short] += 1
        return f"{self.path}/{short.hex()}.{occurrence}"


def lookup_key(path: str, question: object | None) -> str:
    """A lookup always has the same answer, so it is not numbered. None: the root's window."""
    return f"{path}/{'root' if question is None else _hash(question).hex()[:24]}"


def _hash(value: object) -> bytes:
    return hashlib.sha256(encode(value)).digest()
