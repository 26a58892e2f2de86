"""What must always hold. Each keeps its own count from the events, and trusts no core's."""

from collections import Counter, defaultdict

from frlm_conductor.runs.state import SUSPECT, Answer
from frlm_conductor.scheduling.blame import MAX_VERDICTS
from frlm_conductor.scheduling.hedging import ATTEMPTS_PER_HEDGE
from frlm_conductor.scheduling.scheduler import MAX_FAILURES
from frlm_protocol.calls import Kind, Reply
from frlm_protocol.money import FREE, nanos
from tests.simulation.machines import truth

STUCK_AFTER_S = 300


class Invariant:
    """Its public methods are events: see `World.watch`."""

    def __init__(self, world):
        self.world, self.require = world, world.require
        self.crashed()

    def crashed(self):
        """Forgets what a restart of the conductor ends."""


class EachEndsOnce(Invariant):
    """Calls, jobs and attempts. And each reply that settles a job gets one receipt."""

    def crashed(self):
        self._calls, self._jobs, self._unreceipted = {}, {}, {}

    def opened(self, call):
        self._calls[call] = None

    def recorded(self, call, value):
        self.require(self._calls.pop(call, "gone") is None, "a call ends twice", call)

    def submitted(self, job, call):
        self.require(call in self._calls, "a call that has ended asks for a job", call)
        self._jobs[job] = call, set()

    def started(self, attempt, call):
        self._jobs[attempt.job][1].add(attempt)

    def ended(self, attempt, outcome, call):
        self.require(attempt in self._jobs[attempt.job][1], "an attempt ends twice", call)
        self._jobs[attempt.job][1].remove(attempt)

    def settled(self, job, outcome, attempt, call):
        self.require(not self._jobs.pop(job)[1], "a job settles with an attempt open", call)
        if isinstance(outcome, Reply):
            self._unreceipted[attempt] = call

    def receipt(self, attempt, call):
        self.require(self._unreceipted.pop(attempt, None), "a reply has two receipts", call)

    def finish(self):
        for call in self._calls:
            self.require(False, "a call never ends", call)
        for call, _ in self._jobs.values():
            self.require(False, "a job never settles", call)
        for call in self._unreceipted.values():
            self.require(False, "a reply has no receipt", call)


class BillWithinLimits(Invariant):
    """The bill is the servers' own count, over all of a run's crashes and resumes."""

    def __init__(self, world):
        super().__init__(world)
        self._streams = []

    def streamed(self, stream):
        self._streams.append(stream)

    def closed(self, execution):
        for limit in execution.account._run_limits:
            self.require(not limit.reserved, f"a reservation of {limit} never came back")

    def finish(self):
        bills = Counter()
        for stream in self._streams:
            call, run = stream.call, stream.call.run
            options, tokens = run.options, stream.input_tokens + stream.output_tokens
            price = run.prices.get(stream.operator, FREE)
            cost = price.cost(stream.input_tokens, stream.output_tokens, 0, 0) if tokens else 0
            limits = [("--max-cost", run, cost, nanos(options.max_cost))]
            if options.max_total_tokens:
                limits.append(("--max-total-tokens", run, tokens, options.max_total_tokens))
            if options.max_query_cost:
                limits.append(("--max-query-cost", call, cost, nanos(options.max_query_cost)))
            for who, usd in (each.split("=") for each in options.max_provider_cost):
                if who == stream.operator:
                    limits.append(("--max-provider-cost", run, cost, nanos(float(usd))))
            for flag, payer, amount, limit in limits:
                bills[flag, payer] += amount
                self.require(bills[flag, payer] <= limit, f"the bill passes {flag}", call)

    def concluded(self, run):
        answers = sum(isinstance(value, Answer) for _, value, _ in run.used)
        self.require(answers <= run.options.max_calls, "a run passes --max-calls")


class NoRefutedAnswerStands(Invariant):
    """Validators and trusted workers are always right here, and so are the honest."""

    def __init__(self, world):
        super().__init__(world)
        self._refuted = set()

    def reviewed(self, call, vote, finding):
        same_model = finding.model == vote.lane.info.identity
        if finding.status == "failed" and same_model and not call.request.temperature:
            self._refuted.add((call, vote.answer))

    def recorded(self, call, value):
        if isinstance(value, Answer) and value.text != truth(call.request):
            self.require((call, value.text) not in self._refuted, "a refuted answer is given", call)
            self.require(not self._is_caught(value), "a caught liar is believed", call)
            attested = call.policy and call.policy.tier == "attested"
            self.require(not attested, "a lie is attested", call)

    def concluded(self, run):
        if not any(gap.why.startswith(SUSPECT) for gap in run.result.gaps):
            for request, value, call in run.used:
                if isinstance(value, Answer) and value.text != truth(request):
                    self.require(not self._is_caught(value), "a caught lie stands unmarked", call)

    def finish(self):
        for run in self.world.runs:
            self.concluded(run)

    def _is_caught(self, answer):
        return self.world.conductor.reputations.is_quarantined(answer.provenance.worker)


class NoQuarantineOnStrangersWord(Invariant):
    """While a validator could be asked."""

    def __init__(self, world):
        super().__init__(world)
        self._quarantined, self._refusers = set(), set()

    def ended(self, attempt, outcome, call):
        if not isinstance(outcome, Reply) and outcome.kind in MAX_VERDICTS:
            self._refusers.add(attempt.lane.worker.operator)  # here every refusal is false

    def trust_changed(self, operator, call):
        world = self.world
        if not world.conductor.reputations.is_quarantined(operator):
            self._quarantined.discard(operator)
        elif operator not in self._quarantined:
            self._quarantined.add(operator)
            asked_at, links = world.histories[call][0][0], world.conductor.links.values()
            if any(link.machine.validator and link.joined < asked_at for link in links):
                why = world.conductor.reputations.of(operator).quarantined
                self.require("outvoted" not in why, f"strangers quarantine {operator}", call)
                lies = world.machines[operator].wrong_rate or operator in self._refusers
                self.require(lies, f"the honest {operator} is quarantined", call)


class ReplayEqualsRun(Invariant):
    def concluded(self, run):
        replay = run.replay()
        if replay.final != run.result.answer:
            replayed = {
                (request, getattr(value, "text", None)) for request, value, _ in replay.used
            }
            parted = (
                c
                for ask, value, c in run.used
                if (ask, getattr(value, "text", None)) not in replayed
            )
            complaint = f"{run.id} gave {run.result.answer!r}, and its replay {replay.final!r}"
            self.require(False, complaint, next(filter(None, parted), None))


class OneVoteEach(Invariant):
    def crashed(self):
        self._votes = {}  # it keeps each `apart`, so that no other gets its id

    def settled(self, job, outcome, attempt, call):
        if job.apart is not None and isinstance(outcome, Reply):
            vote = id(job.apart), attempt.lane.worker.operator
            self.require(vote not in self._votes, "an operator answers two replicas", call)
            self._votes[vote] = job.apart


class WithinLanes(Invariant):
    def crashed(self):
        self._held = defaultdict(dict)

    def started(self, attempt, call):
        job, lane, held = attempt.job, attempt.lane, self._held[attempt.lane]
        held[attempt] = attempt.tokens
        link, info, route = self.world.conductor.links.get(lane.worker), lane.info, job.route
        self.require(link and not link.paused, "its worker is gone or paused", call)
        self.require(not lane.worker.silent, "its worker is silent", call)
        alike = sum(each.waits == attempt.waits for each in held)
        room = link.standby if attempt.waits else link.slots
        self.require(alike <= room, "a lane has more attempts than slots", call)
        if info.pool_tokens and len(held) > 1:
            self.require(sum(held.values()) <= info.pool_tokens, "a pool overflows", call)
        self.require(job.window_tokens <= info.window_tokens, "the window is too small", call)
        self.require(route.model in (None, info.name), "the model is wrong", call)
        self.require(route.venues in ((), (lane.worker.venue,)), "the venue is wrong", call)

    def ended(self, attempt, outcome, call):
        del self._held[attempt.lane][attempt]


class WithinTries(Invariant):
    """A hedge is an attempt at a job that another attempt still holds a lease on."""

    def crashed(self):
        self._open = defaultdict(list)
        self._failures, self._ordinary, self._hedges = Counter(), Counter(), Counter()

    def started(self, attempt, call):
        job, run = attempt.job, call.caller
        self.require(self._failures[job] < MAX_FAILURES, "a job has too many tries", call)
        workers = [other.lane.worker for other in self._open[job]]
        self.require(attempt.lane.worker not in workers, "a worker has it twice", call)
        if workers and any(not worker.silent for worker in workers):
            earned = self._hedges[run] * ATTEMPTS_PER_HEDGE < self._ordinary[run]
            self.require(earned, "a run hedges beyond its budget", call)
            self._hedges[run] += 1
        else:
            self._ordinary[run] += 1
        self._open[job].append(attempt)

    def ended(self, attempt, outcome, call):
        self._open[attempt.job].remove(attempt)
        if not isinstance(outcome, Reply):
            self._failures[attempt.job] += outcome.kind in (Kind.BROKEN, Kind.INVALID)


class WithinSandboxes(Invariant):
    def crashed(self):
        self._granted = defaultdict(list)

    def granted(self, request):
        stayed = [
            each for each in self._granted[request.host] if each in self.world.conductor.sessions
        ]
        self._granted[request.host] = [*stayed, request]
        room = self.world.machines[request.host].sandboxes
        self.require(len(stayed) < room, f"{request.host} has more sandboxes than it allows")


class NeverStuck(Invariant):
    def ticked(self):
        if self.world.now - self.world.progressed > STUCK_AFTER_S:
            jobs, sessions = self.world.conductor.jobs, self.world.conductor.sessions
            call = next((call for call, _, _ in jobs.values()), None)
            self.require(False, f"{len(jobs)} jobs and {len(sessions)} sessions are stuck", call)


INVARIANTS = Invariant.__subclasses__()
