"""The conductor's own limits, tier and trust settings, which bind every run but its owner's.

A client may tighten them. What it left as it was is tightened to them, and what it chose itself to
make looser is refused.
"""

from collections.abc import Mapping
from typing import Any, get_args

from msgspec.structs import replace

from frlm_conductor.money.account import parse_provider_limits
from frlm_protocol.checks import Policy, Tier
from frlm_protocol.errors import UsageError
from frlm_protocol.money import NANOS_PER_USD
from frlm_protocol.runs import Options, RunSpec

Settings = Mapping[str, Any]  # the options that the conductor's operator has set

_CEILINGS = (
    "max_cost",
    "max_total_tokens",
    "max_query_cost",
    "max_calls",
    "max_depth",
    "max_turns",
    "timeout",
    "query_timeout",
    "cell_timeout",
)
_TIERS = get_args(Tier)  # the weakest first


def bind(spec: RunSpec, settings: Settings, before: Options | None = None) -> RunSpec:
    """`before` is what the options were until the client chose any. Raises UsageError."""
    asked, unchosen = spec.options, (Options(), before or Options())
    changes = {
        name: value
        for name, value in _within(asked, settings).items()
        if value != getattr(asked, name)
    }
    for name, value in changes.items():
        is_looser = name != "max_provider_cost" and not (
            name == "venue" and value != settings[name]
        )
        if is_looser and all(getattr(asked, name) != getattr(each, name) for each in unchosen):
            raise UsageError(
                f"{_flag(name, getattr(asked, name))} asks for more than this conductor allows, "
                f"which is {_flag(name, value)}; only its own settings can change that"
            )
    least = Options(**settings).policy()
    return replace(
        spec,
        options=replace(asked, **changes),
        held_to=spec.held_to + tuple(_flag(*change) for change in changes.items()),
        least_checks=None if least.tier == "best-effort" else least,
    )


def terms_to_mask(options: Options, settings: Settings) -> list[str]:
    """The conductor's own terms are never among a client's options, which that client can read."""
    return sorted({*options.mask_terms, *settings.get("mask_terms", ())})


def at_least(policy: Policy, least: Policy) -> Policy:
    """Both have their tier and their `agree`."""
    assert policy.agree
    assert least.agree
    tier = max(policy.tier, least.tier, key=_TIERS.index)
    is_too_few = least.tier == "redundant" and policy.agree[0] < least.agree[0]
    return replace(policy, tier=tier, agree=least.agree if is_too_few else policy.agree)


def _within(asked: Options, settings: Settings) -> dict[str, Any]:
    """For each option that the settings bear on, the nearest value that they allow."""
    allowed: dict[str, Any] = {}
    for name in _CEILINGS:
        if (most := settings.get(name)) is not None:
            allowed[name] = most if (own := getattr(asked, name)) is None else min(own, most)
    if limits := parse_provider_limits(settings.get("max_provider_cost", ())):
        own = parse_provider_limits(asked.max_provider_cost)
        allowed["max_provider_cost"] = asked.max_provider_cost + tuple(
            f"{who}={most / NANOS_PER_USD:.9f}".rstrip("0").rstrip(".")
            for who, most in limits.items()
            if own.get(who, most + 1) > most  # the later of two holds
        )
    allowed |= {name: True for name in ("trusted_only", "mask") if settings.get(name)}
    if settings.get("mask_terms"):
        allowed["mask"] = True  # see `terms_to_mask`
    if venues := settings.get("venue"):
        allowed["venue"] = tuple(each for each in asked.venue if each in venues) or venues
    if "audit" in settings:
        allowed["audit"] = max(asked.audit, settings["audit"])
    wanted = asked.policy()
    checks = at_least(wanted, Options(**settings).policy())
    if checks.tier != wanted.tier:
        allowed["verify"] = checks.tier
    if checks.agree and checks.agree != wanted.agree:
        allowed["agree"] = "{}/{}".format(*checks.agree)
    return allowed


def _flag(name: str, value: object) -> str:
    flag = f"--{name.replace('_', '-')}"
    if isinstance(value, tuple):
        return f"{flag} {','.join(value)}"
    if isinstance(value, float):
        return f"{flag} {value:.12g}"
    return flag if value is True else f"{flag} {value}"
