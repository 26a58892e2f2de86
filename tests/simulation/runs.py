"""Runs, and their programs: trees of sessions that ask batches of sub-queries.

Each prompt depends on the results that its session has read, so one result that a resume or a
replay gets differently changes all that follows.
"""

import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from frlm_conductor.money.account import Account
from frlm_conductor.runs import calls
from frlm_conductor.runs.replay import Action, JournalKeys, Mode, Replay, Step, refusals_after
from frlm_conductor.runs.state import Answer, RunState, suspect_gaps
from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.scheduling.routes import Routes
from frlm_conductor.scheduling.sandbox_slots import SandboxRequest
from frlm_conductor.trust.verifiers import VerifierPool
from frlm_protocol import sessions
from frlm_protocol.calls import Failure, Kind, Request
from frlm_protocol.checks import Policy
from frlm_protocol.contexts import Manifest
from frlm_protocol.runs import RunSpec
from tests.simulation.journal import Entry, Journal, Recording

ASKED_AGAIN = (Kind.CANCELLED, Kind.LIMIT, Kind.ACCOUNT, Kind.NO_WORKER)  # by a resumed run
DIVERGED = Failure(Kind.DIVERGED, "the journal has no answer")


class Ask(NamedTuple):
    request: Request
    policy: Policy | None = None
    venue: str | None = None


class Batch(NamedTuple):
    asks: list[Ask]
    quorum: int  # once so many have an answer, the rest are cancelled


class Plan(NamedTuple):
    batches: list[Batch]
    children: list["Plan"]
    depths_below: int = 0


class Call(calls.Call, eq=False, kw_only=True):
    run: "Run"
    on_end: Callable


class NoQuotas:
    def reload(self, client):
        pass

    def limits(self, client):
        return []


class Run:
    """All that lasts of a run, however often it is resumed."""

    def __init__(self, world, client, plan, options, prices, *, resumes=0):
        """If it ends `partial`, its user resumes it up to `resumes` times."""
        self.world, self.client, self.plan, self.prices = world, client, plan, prices
        self.number, self.options = len(world.runs), options
        self.id = f"run{self.number}"
        self.spec = RunSpec("", Manifest(), options, None, None)
        self.journal = Journal(world)
        self.live = self.result = None
        self.used = []  # the results that gave `result`, each with its request and call
        self._resumes = resumes
        world.runs.append(self)
        world.unfinished.add(self)

    def start(self):
        objection = self.world.conductor.reputations.objection
        self.result = None
        self.live = Execution(self, Recording(self.journal, ASKED_AGAIN, objection))
        self.live.start()

    def crash(self):
        if self.live:
            self.journal.lose_uncommitted()
            self.live.over, self.live = True, None
            self.world.after(0, self.start)

    def interrupt(self):
        """Ctrl-C, and then `frlm resume`."""
        if self.live:
            self._close()
            self.world.after(self.world.random.random(), self.start)

    def conclude(self, execution):
        if execution is not self.live:
            return
        self._close()
        execution.state.mark_suspects(execution.pool.objection)
        self.result = execution.state.conclude(self.id, execution.final, None)
        self.used = execution.used
        self.world.tell("concluded", self)
        if self._resumes:
            self._resumes -= 1
            self.world.after(self.world.random.uniform(0, 2), self._resume_if_partial)
        else:
            self.world.unfinished.remove(self)

    def replay(self):
        stopped_by = self.result.stopped_by
        replay = Replay(Mode.REPLAY, refusals_after(stopped_by, self.options, counted_out=False))
        execution = Execution(self, Recording(self.journal, [Kind.CANCELLED]), replay)
        Session(execution, self.plan, "", None).begin()
        return execution

    def mark_if_finished(self):
        if self.result:
            objection = self.world.conductor.reputations.objection
            if gaps := suspect_gaps(Recording(self.journal, ()).relied_on(), objection):
                self.result = replace(self.result, status="partial", gaps=tuple(gaps))

    def _resume_if_partial(self):
        if self.result.status == "partial":
            self.start()
        else:
            self.world.unfinished.remove(self)

    def _close(self):
        execution, self.live = self.live, None
        execution.close()
        self.journal.commit()
        self.world.tell("closed", execution)


class Execution:
    """One start, resume or replay of a run, made of the parts that `RunParts` is made of."""

    def __init__(self, run, recording, replay=None):
        world, options = run.world, run.options
        self.run, self.recording, self.conductor = run, recording, world.conductor
        self.replay = replay or Replay(Mode.LIVE)
        self.state = RunState(run.spec)
        self.state.carry_over(recording.sub_queries, recording.last_order)
        self.over, self.final, self.used = False, None, []
        if replay:
            return
        self.account = Account(
            options, run.client, run.prices, NoQuotas(), self.state.note_limit, sets_prices=True
        )
        self.account.carry_over(recording)
        self.routes = Routes(Route(run.client, run.id, world.now), None, resumed=False)
        fleet, reputations = self.conductor.scheduler.fleet, self.conductor.reputations
        self.pool = VerifierPool(
            fleet, self.routes, reputations, options.audit, lambda: world.now, world.random
        )
        self.caller = calls.Caller(self.pool, self.account.budget, options.query_timeout)
        self.sessions = {}

    def start(self):
        Session(self, self.run.plan, "", None).request_sandbox()
        if self.run.options.timeout:
            self.run.world.after(self.run.options.timeout, self._halt)

    def close(self):
        self.over, conductor = True, self.conductor
        for session in list(self.sessions):
            session.leave_sandbox()
        conductor.calls.cancel_all(self.caller)
        conductor.carry_out()
        conductor.flush()
        conductor.scheduler.forget(self.run.id, self.run.world.now)
        conductor.flush()

    def decide(self, step, path, key, entry):
        refusal = entry.value if entry and entry.is_refusal else None
        return self.replay.decide(
            step, path, key, recorded=bool(entry) and not refusal, refusal=refusal
        )

    def admit(self, step, path, key, refusal, replaces=None):
        is_new = self.replay.admitted(step, path, refusal)
        if refusal and (is_new or replaces or key in self.recording.forgotten):
            self.run.journal.write(key, Entry(refusal, is_refusal=True))
        return refusal

    def _halt(self):
        if not self.over:
            self.conductor.calls.cancel_all(self.caller, self.state.halt("timeout"))
            self.conductor.carry_out()


class Session:
    """A program in its sandbox, and the conductor's `SandboxConnection` to it."""

    def __init__(self, execution, plan, path, parent):
        self.execution, self.plan, self.path, self.parent = execution, plan, path, parent
        self.world, self.journal = execution.run.world, execution.run.journal
        self._keys = JournalKeys(path)
        self._batches = iter(plan.batches)
        self._read = ""
        self._ids = 0
        self._asks = {}  # of the open batch, by id: the slot and what was asked
        self._results = {}  # of the open batch, by id: the order, the value and the call
        self._answered = self._quorum = 0
        self._calls = {}
        self._children = {}
        self._unchecked = None

    def request_sandbox(self):
        execution, conductor = self.execution, self.execution.conductor
        depth = self.path.count("/")
        self.sandbox = SandboxRequest(depth, self.plan.depths_below, execution.run.number)
        self._unchecked = calls.Unchecked(
            execution.pool, partial(self.journal.when_durable, self._retract)
        )
        execution.sessions[self], conductor.sessions[self.sandbox] = None, self
        conductor.calls.sandboxes[self._unchecked] = None
        conductor.sandbox_slots.request(self.sandbox)

    def leave_sandbox(self):
        conductor = self.execution.conductor
        del self.execution.sessions[self], conductor.sessions[self.sandbox]
        del conductor.calls.sandboxes[self._unchecked]
        conductor.sandbox_slots.release(self.sandbox)

    def begin(self):
        if not (batch := next(self._batches, None)):
            self._start_children()
            return
        self._quorum, salt = batch.quorum, zlib.crc32(self._read.encode())
        for slot, ask in enumerate(batch.asks):
            request = replace(ask.request, prompt=f"{ask.request.prompt} after {salt}")
            self._ask(slot, Ask(request, ask.policy, ask.venue))
        self._collect_if_ready()

    def _ask(self, slot, ask, replaces=None):
        execution, state = self.execution, self.execution.state
        self._ids = call_id = self._ids + 1
        self._asks[call_id], digest = (slot, ask), ask.request.digest()
        if replaces:
            provenance, key = self._unchecked.retracted.pop(replaces)
            state.retracted(self.path, provenance)
        else:
            key = self._keys.of_sub_query(sessions.Call(0, ask.request, venue=ask.venue), digest)
        entry = None if replaces else execution.recording.entries.get(key)
        action = execution.decide(Step.SUB_QUERY, self.path, key, entry)
        if action is Action.RECORDED:
            value = entry.value
        elif action is Action.LIVE:
            value = execution.admit(Step.SUB_QUERY, self.path, key, state.admit_call(), replaces)
        else:
            value = action if isinstance(action, Failure) else DIVERGED
        if value:
            self._count(call_id, key, value)
            self._hold(call_id, (entry and entry.order) or state.next_order(), value, None)
        else:
            shared = digest if not (replaces or ask.request.temperature) else None
            self._start_call(call_id, key, ask, shared)

    def _start_call(self, call_id, key, ask, cache_key):
        execution, (request, policy, venue) = self.execution, ask
        route = execution.routes.workers(request.model, (venue,) if venue else ())
        on_end = partial(self._ended, call_id, key)
        call = self._calls[call_id] = Call(
            execution.caller,
            request,
            route,
            1,
            policy,
            None,
            cache_key,
            run=execution.run,
            on_end=on_end,
        )
        self.world.note(call, execution.run.id, "asks", request.prompt, "under", policy)
        self.world.tell("opened", call)
        execution.conductor.calls.start(call)
        execution.conductor.carry_out()

    def _ended(self, call_id, key, call, value):
        del self._calls[call_id]
        order = self.execution.state.next_order()
        self._count(call_id, key, value)
        self.journal.write(key, Entry(value, order))
        if call.phase is calls.Phase.COMMITTING:
            self.journal.when_durable(self.execution.conductor.calls.committed, call)
        self.journal.when_durable(self._deliver, call_id, order, value, call)

    def _count(self, call_id, key, value):
        self.execution.state.finished(self.path, value)
        if self._unchecked and isinstance(value, Answer) and value.provenance.rests_on:
            self._unchecked.note(call_id, key, value.provenance)

    def _hold(self, call_id, order, value, call):
        self._results[call_id] = order, value, call
        self._answered += isinstance(value, Answer)

    def _deliver(self, call_id, order, value, call):
        if call_id in self._asks and not self.execution.over:
            self._hold(call_id, order, value, call)
            self._collect_if_ready()

    def _retract(self, ids):
        unseen = [] if self.execution.over else [each for each in ids if each in self._results]
        for call_id in unseen:
            self.world.note(self._results.pop(call_id)[2], "is taken back")
            self._answered -= 1
            self._ask(*self._asks.pop(call_id), replaces=call_id)
        if unseen:
            self._collect_if_ready()

    def _collect_if_ready(self):
        if self._answered < self._quorum and len(self._results) < len(self._asks):
            return
        taken = sorted(self._results, key=lambda call_id: self._results[call_id][0])
        if self._answered >= self._quorum:
            answers = [each for each in taken if isinstance(self._results[each][1], Answer)]
            taken = answers[: self._quorum]
        for call_id in sorted(taken, key=lambda call_id: self._asks[call_id][0]):
            (slot, ask), (_, value, call) = self._asks[call_id], self._results[call_id]
            self._read += f"{slot}={value.text if isinstance(value, Answer) else value.kind} "
            self.execution.used.append((ask.request, value, call))
        self._asks, self._results, self._answered = {}, {}, 0
        for call in list(self._calls.values()):
            self.execution.conductor.calls.cancel(call)
            self.execution.conductor.carry_out()
        self.begin()

    def _start_children(self):
        execution, started = self.execution, []
        for number, plan in enumerate(self.plan.children):
            path = self._keys.of_child(sessions.Recurse(0, f"{number} {self._read}"))
            action = execution.decide(
                Step.CHILD, self.path, path, execution.recording.entries.get(path)
            )
            if action is Action.LIVE and not execution.replay.is_replay:
                action = execution.admit(Step.CHILD, self.path, path, execution.state.admit_child())
            self._children[path] = action.kind if isinstance(action, Failure) else None
            if not isinstance(action, Failure):
                started.append(Session(execution, plan, path, self))
        for child in started:
            child.request_sandbox() if self._unchecked else child.begin()
        if not started:
            self._finish()

    def _finish(self):
        execution, final = self.execution, f"{self._read}({' '.join(self._children.values())})"
        if self._unchecked:
            self.leave_sandbox()
        if not self.parent:
            execution.final = final
            if self._unchecked:
                self.world.after(0, execution.run.conclude, execution)
            return
        if self._unchecked:
            self.journal.write(self.path, Entry(None))
        self.parent._children[self.path] = final
        if all(self.parent._children.values()):
            self.parent._finish()
