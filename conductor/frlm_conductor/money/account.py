"""A run's money: its prices and limits, what it has used, and its receipts."""

from collections.abc import Callable, Sequence

from frlm_conductor.money.ledger import CallBudget, SpendingLimit
from frlm_conductor.money.prices import parse_prices, parse_usd, price_of, priced_as
from frlm_conductor.money.quotas import Quotas
from frlm_conductor.scheduling.fleet import Lane
from frlm_conductor.scheduling.jobs import Attempt, Tally
from frlm_protocol.errors import UsageError
from frlm_protocol.money import NANOS_PER_USD, Price, Receipt, nanos
from frlm_protocol.names import NAMES
from frlm_protocol.runs import Options, Reader, RunUsage
from frlm_traces.recording import Recording


def parse_provider_limits(texts: tuple[str, ...]) -> dict[str, int]:
    limits = {}
    for text in texts:
        provider, _, usd = text.rpartition("=")
        if not provider or (limit := parse_usd(usd)) is None:
            raise UsageError(
                f"--max-provider-cost is WHO=USD, as in api.openai.com=2, not {text!r}"
            )
        limits[provider] = limit
    return limits


def providers(operator: str, model: str, server: str | None) -> set[str]:
    """The names by which --max-provider-cost can mean a lane."""
    host = (server or "").rpartition("://")[2].partition("/")[0]
    return {operator, model, host, host.rpartition(":")[0]}


def check_providers(options: Options, lanes: Sequence[Lane], imposed: tuple[str, ...] = ()) -> None:
    """A limit on a mistyped name would bind nobody. With no worker there yet, none can be told.

    Those that the conductor has `imposed` are not the caller's to mend, and stop no run.
    """
    lanes = [lane for lane in lanes if lane.info.name != NAMES]
    known = {
        name
        for lane in lanes
        for name in providers(lane.worker.operator, lane.info.identity, lane.info.server)
    }
    for who in parse_provider_limits(options.max_provider_cost):
        if lanes and who not in known and who not in parse_provider_limits(imposed):
            raise UsageError(
                f"--max-provider-cost names {who!r}, which is no model, server or operator here; "
                f"there are {', '.join(sorted(filter(None, known))):.300}"
            )


class Account:
    def __init__(
        self,
        options: Options,
        client: str,
        prices: dict[str, Price],
        quotas: Quotas,
        on_stop: Callable[[str], None],
        *,
        sets_prices: bool,
    ) -> None:
        """`prices` are the conductor's. Unless `sets_prices`, the run's are for its own worker."""
        self.calls = self.input_tokens = self.output_tokens = self.cost_nanos = 0
        self.unconfirmed_nanos = self._unused_calls = self._unused_nanos = 0
        self.readers: dict[Reader, None] = {}
        self.client = client
        self._quotas = quotas
        self._on_stop = on_stop
        self._is_owners = sets_prices
        self._given_prices = parse_prices(options.price)
        self._own_prices = {**prices, **self._given_prices}
        self._shared_prices = self._own_prices if sets_prices else prices
        self._terms: dict[Lane, tuple[Price | None, list[SpendingLimit]]] = {}
        self._query_limit = options.max_query_cost
        self._run_limits = [SpendingLimit("max-cost", nanos(options.max_cost))]
        if options.max_total_tokens is not None:
            self._run_limits.append(
                SpendingLimit("max-total-tokens", options.max_total_tokens, in_tokens=True)
            )
        self._provider_limits = {
            provider: SpendingLimit("max-provider-cost", limit, who=provider)
            for provider, limit in parse_provider_limits(options.max_provider_cost).items()
        }
        self._unsigned: list[Receipt] = []
        self._budget = CallBudget(self.price, self._limits, on_stop)
        quotas.reload(client)

    def carry_over(self, recording: Recording) -> None:
        for (operator, model, server), (calls, read, written, cost) in recording.usage.items():
            self._count(calls, read, written, cost)
            for limit in self._limits_for(providers(operator, model, server)):
                limit.spent += read + written if limit.in_tokens else cost
        for (operator, model, server), (cost, tokens) in recording.unconfirmed.items():
            self.leave_unconfirmed(cost)
            for limit in self._limits_for(providers(operator, model, server)):
                limit.spent += tokens if limit.in_tokens else cost
        self.readers.update(recording.readers)
        self._count_unused(recording.unused_calls, recording.unused_nanos)
        # A provider's limit counts all of them, since the sum does not say whose they were.
        for limit in self._limits_for({*self._provider_limits}):
            limit.at_risk.amount += (
                recording.unused_tokens if limit.in_tokens else recording.unused_nanos
            )

    def budget(self) -> CallBudget:
        """For one call, with all of its retries, replicas and checks."""
        if self._query_limit is None:
            return self._budget
        own = SpendingLimit("max-query-cost", nanos(self._query_limit), share=1)
        return CallBudget(self.price, lambda lane: [own, *self._limits(lane)], self._on_stop)

    def price(self, lane: Lane) -> Price | None:
        return self._terms_of(lane)[0]

    def is_billed(self, lane: Lane) -> bool:
        """What a client's own models cost is between it and their provider."""
        return self._is_owners or not lane.worker.run

    def usage(self) -> RunUsage:
        cost, unconfirmed = self.cost_nanos / NANOS_PER_USD, self.unconfirmed_nanos / NANOS_PER_USD
        unused = self._unused_calls, self._unused_nanos / NANOS_PER_USD
        tokens = self.input_tokens, self.output_tokens
        return RunUsage(self.calls, *tokens, cost, unconfirmed, *unused)

    def warnings(self) -> tuple[str, ...]:
        limits = [
            *self._run_limits,
            *self._provider_limits.values(),
            *self._quotas.limits(self.client),
        ]
        return tuple(filter(None, (limit.warning() for limit in limits)))

    def unmatched(self) -> tuple[str, ...]:
        """A warning for each WHO that means none of the lanes that the run has weighed."""
        priced = {name for lane in self._terms for name in priced_as(lane)}
        limited = {limit.who for _, limits in self._terms.values() for limit in limits}
        unused = [("price", who) for who in self._given_prices if who not in priced]
        unused += [
            ("max-provider-cost", who) for who in self._provider_limits if who not in limited
        ]
        models = ", ".join(sorted({lane.info.identity for lane in self._terms}))
        return tuple(
            f"--{flag} names {who!r}, which matched nothing; this run's models: {models:.300}"
            for flag, who in unused
            if models
        )

    def sent_to(self, lane: Lane) -> None:
        worker = lane.worker
        self.readers[Reader(worker.name, worker.operator, lane.info.server)] = None

    def spend(self, attempt: Attempt) -> None:
        self._count(1, attempt.usage.input_tokens, attempt.usage.output_tokens, attempt.cost_nanos)
        if tally := attempt.job.tally:
            tally.calls, tally.cost_nanos = tally.calls + 1, tally.cost_nanos + attempt.cost_nanos
            if tally.is_unused:
                self._count_unused(1, attempt.cost_nanos)

    def leave_unused(self, tally: Tally) -> None:
        tally.is_unused = True
        self._count_unused(tally.calls, tally.cost_nanos)

    def leave_unconfirmed(self, reserved_nanos: int) -> None:
        self.unconfirmed_nanos += reserved_nanos

    def issue(self, attempt: Attempt, *, payable: bool, checked: bool = False) -> None:
        lane, usage = attempt.lane, attempt.usage
        if not self.is_billed(lane):
            return
        who = lane.worker.operator, lane.worker.name, lane.info.identity
        amounts = usage.input_tokens, usage.output_tokens, attempt.cost_nanos
        self._unsigned.append(Receipt(attempt.span_id, *who, *amounts, payable, checked))

    def take_receipts(self) -> list[Receipt]:
        """Those that were issued since this was last called."""
        receipts, self._unsigned = self._unsigned, []
        return receipts

    def _count(self, calls: int, input_tokens: int, output_tokens: int, cost_nanos: int) -> None:
        self.calls += calls
        self.input_tokens += input_tokens
        self.output_tokens += output_tokens
        self.cost_nanos += cost_nanos

    def _count_unused(self, calls: int, cost_nanos: int) -> None:
        self._unused_calls += calls
        self._unused_nanos += cost_nanos

    def _terms_of(self, lane: Lane) -> tuple[Price | None, list[SpendingLimit]]:
        if lane not in self._terms:
            worker, info = lane.worker, lane.info
            price = price_of(lane, self._own_prices if worker.run else self._shared_prices)
            limits = self._limits_for(providers(worker.operator, info.identity, info.server))
            self._terms[lane] = price, limits
        return self._terms[lane]

    def _limits_for(self, names: set[str]) -> list[SpendingLimit]:
        return self._run_limits + [
            limit for name, limit in self._provider_limits.items() if name in names
        ]

    def _limits(self, lane: Lane) -> list[SpendingLimit]:
        limits = self._terms_of(lane)[1]
        return limits + self._quotas.limits(self.client) if self.is_billed(lane) else limits
