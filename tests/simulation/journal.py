"""A run's journal. What is written lasts only once it has been committed, a moment later."""

from collections import Counter, defaultdict
from typing import NamedTuple

from frlm_conductor.runs.state import Answer
from frlm_protocol.calls import Failure

COMMIT_S = 0.01


class Entry(NamedTuple):
    value: Answer | Failure | None  # None: a child run
    order: int = 0
    is_refusal: bool = False


class Journal:
    def __init__(self, world):
        self.entries = {}  # by key; the later one holds
        self.charges = {}  # by attempt: whether it is confirmed, its cost and its tokens
        self._world = world
        self._pending = []

    def write(self, key, entry):
        self.when_durable(self.entries.__setitem__, key, entry)

    def reserve(self, attempt):
        charge = False, attempt.reserved_nanos, attempt.reserved_tokens
        self.when_durable(self.charges.__setitem__, attempt, charge)

    def charge(self, attempt):
        if not attempt.unconfirmed:
            tokens = attempt.usage.input_tokens + attempt.usage.output_tokens
            self.when_durable(self.charges.__setitem__, attempt, (True, attempt.cost_nanos, tokens))

    def when_durable(self, action, *arguments):
        if not self._pending:
            self._world.after(COMMIT_S, self.commit)
        self._pending.append((action, arguments))

    def commit(self):
        pending, self._pending = self._pending, []
        for action, arguments in pending:
            action(*arguments)

    def lose_uncommitted(self):
        self._pending = []


class Recording:
    """Reads a journal as `frlm_traces.recording.Recording` reads a stored one."""

    unused_calls = unused_nanos = unused_tokens = 0  # nothing is asked ahead

    def __init__(self, journal, forget, objection=lambda operators: None):
        self.entries = {
            key: entry
            for key, entry in journal.entries.items()
            if not (isinstance(entry.value, Failure) and entry.value.kind in forget)
            and not (isinstance(entry.value, Answer) and objection(entry.value.provenance.rests_on))
        }
        self.forgotten = journal.entries.keys() - self.entries.keys()
        self.sub_queries = sum(bool(entry.order) for entry in self.entries.values())
        self.last_order = max((entry.order for entry in journal.entries.values()), default=0)
        self.readers = {}
        self.usage = defaultdict(lambda: [0] * 4)
        self.unconfirmed = defaultdict(lambda: [0] * 2)
        for attempt, (confirmed, cost, tokens) in journal.charges.items():
            lane = attempt.lane.worker.operator, attempt.lane.info.identity, None
            sums = self.usage[lane] if confirmed else self.unconfirmed[lane]
            for index, amount in enumerate((1, tokens, 0, cost) if confirmed else (cost, tokens)):
                sums[index] += amount

    def relied_on(self):
        values = (entry.value for entry in self.entries.values())
        return Counter(each.provenance.rests_on for each in values if isinstance(each, Answer))
