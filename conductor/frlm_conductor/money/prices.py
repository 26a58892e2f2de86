"""Which price holds for a lane. The conductor's owner sets it, and a worker may ask for less."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from frlm_conductor.scheduling.fleet import OWNER, Lane
from frlm_protocol.checks import CHECKER
from frlm_protocol.errors import UsageError
from frlm_protocol.makers import closed_model
from frlm_protocol.money import FREE, NANOS_PER_USD, Price
from frlm_protocol.names import NAMES
from frlm_protocol.price_list import listed_model

_UNITS = ("input", "output", "cache_read", "cache_write", "job", "second", "megabyte")
_ASKING_UNITS = ("input", "output", "job", "second", "megabyte")
_AMOUNT = re.compile(r"\$?(\d{1,9}(?:\.\d{0,9})?|\.\d{1,9})", re.ASCII)
_ANY = ""


def parse_usd(text: str) -> int | None:
    """In nanos, with no rounding on the way."""
    match = _AMOUNT.fullmatch(text.strip())
    return int(Decimal(match[1]) * NANOS_PER_USD) if match else None


def parse_prices(texts: Iterable[str]) -> dict[str, Price]:
    """Each text is `[WHO:]UNIT=USD,...`, where WHO is an operator, a model or a venue."""
    prices = {}
    for text in texts:
        who, _, terms = text.rpartition(":")
        amounts: dict[str, Any] = {}
        for term in terms.split(","):
            unit, _, usd = term.partition("=")
            if unit.strip() not in _UNITS or (amount := parse_usd(usd)) is None:
                raise UsageError(
                    f"--price cannot be {text!r}: it is [WHO:]UNIT=USD,... with the units "
                    f"{', '.join(_UNITS)}, as in my-model:input=1.25,output=10"
                )
            amounts[unit.strip()] = amount
        prices[who.strip()] = replace(FREE, **amounts)
    return prices


def parse_asking_price(text: str) -> Price:
    [(who, price)] = parse_prices([text]).items()
    if who or price.cache_read is not None or price.cache_write is not None:
        raise UsageError(
            f"a worker's --price cannot be {text!r}: it is UNIT=USD,... with the units "
            f"{', '.join(_ASKING_UNITS)}, as in input=0.05,output=0.2"
        )
    return price


def spelt(asking: Price) -> str:
    """The price as text, in the form that --price takes."""
    amounts = {unit: amount for unit in _ASKING_UNITS if (amount := getattr(asking, unit))}
    terms = (f"{unit}={Decimal(amount) / NANOS_PER_USD:f}" for unit, amount in amounts.items())
    return ",".join(terms) or "job=0"


def priced_as(lane: Lane) -> tuple[str, ...]:
    """The names by which --price can mean a lane, narrowest first.

    A worker can call its model anything, so an untrusted one is priced by its invite alone.
    A price that is meant for models is not one for frlm's own work on the caller's machines.
    """
    worker, info = lane.worker, lane.info
    if info.name in (NAMES, CHECKER) and (worker.operator == OWNER or worker.run):
        return (info.name,)
    if not worker.trusted:
        return worker.operator, worker.venue, _ANY
    closed = closed_model(info.name) if info.hosted else None
    plain_name = closed.name if closed else info.name
    return worker.operator, info.identity, info.name, plain_name, worker.venue, _ANY


def price_of(lane: Lane, prices: dict[str, Price]) -> Price | None:
    """None for a hosted model that has no price, and for a worker that asks too much."""
    ceiling = conductors_price(lane, prices)
    if lane.asking is None:
        return ceiling
    asked = {unit: getattr(lane.asking, unit) for unit in _ASKING_UNITS}
    if not all(0 <= amount <= getattr(ceiling or FREE, unit) for unit, amount in asked.items()):
        return None
    return Price(**asked) if any(asked.values()) else FREE


def conductors_price(lane: Lane, prices: dict[str, Price]) -> Price | None:
    """What the conductor pays at most for a lane, by the narrowest rule that matches it."""
    info = lane.info
    for who in priced_as(lane):
        if who in prices:
            return prices[who]
    if not info.hosted:
        return FREE
    return list_price(info.name, info.server) if lane.worker.trusted else None


@lru_cache(maxsize=1024)
def list_price(model: str, server: str | None) -> Price | None:
    """The server's published price or else, for a closed model, its maker's.

    The first call is slow, so make it from a thread.
    """
    from genai_prices.types import TieredPrices

    if (listed := listed_model(model, server)) is None:
        return None

    def at(input_tokens: int, when: datetime) -> tuple[Price, list[int]]:
        prices = listed.get_prices(when)
        rates = [
            prices.input_mtok,
            prices.output_mtok,
            prices.cache_read_mtok,
            prices.cache_write_mtok,
        ]
        tiers = [tier for rate in rates if isinstance(rate, TieredPrices) for tier in rate.tiers]

        def rate_at(rate: TieredPrices | Decimal | None) -> int | None:
            if isinstance(rate, TieredPrices):
                passed = [tier.price for tier in rate.tiers if input_tokens > tier.start]
                rate = passed[-1] if passed else rate.base
            return None if rate is None else int(rate * NANOS_PER_USD)

        read, written, cache_read, cache_write = map(rate_at, rates)
        price = Price(
            read or 0, written or 0, cache_read=cache_read, cache_write=cache_write, listed=True
        )
        return price, [tier.start for tier in tiers]

    # It is kept for longer than an off-peak rate lasts, so take the dearest hour's.
    hours = [datetime.now(UTC) + timedelta(hours=hour) for hour in range(24)]
    dearest = max(hours, key=lambda when: at(1, when)[0].output)
    price, starts = at(1, dearest)
    return replace(price, long=(min(starts), at(max(starts) + 1, dearest)[0])) if starts else price
