"""The names and attributes of spans and events. They are a stored format: add, but never rename.

They are plain strings at run time. The type checker holds whoever writes or reads one to this file.
"""

from typing import Any, Literal, TypedDict, cast

SpanName = Literal[
    "Run.Init",  # a session
    "Run.Decode",  # a root turn
    "Run.Limit",  # a step that a limit refused
    "Run.Done",
    "Env.Exec",  # a cell
    "Env.Emit",
    "Env.SetContext",
    "Env.LoadFragment",
    "Env.LoadPicture",
    "Env.SelectFragments",
    "Env.Window",
    "Env.CallTool",  # a function of the caller's
    "Env.Save",
    "Env.Shell",  # a command in a workspace
    "SubQuery.Collect",  # a batch
    "SubQuery.Submit",  # a call
    "SubQuery.Ahead",  # a call that was asked before the program reached it
    "SubQuery.Execute",  # an attempt
    "Verify.Redundant",
    "Verify.Attest",
    "Verify.Objective",
    "Receipt.Emit",
]

EventName = Literal[
    "Env.Start",
    "Env.Lost",
    "SubQuery.Return",
    "SubQuery.Timeout",
    "SubQuery.Claim",  # the call took the answer of a `SubQuery.Ahead`
    "Memory.CacheHit",
    "Memory.CacheMiss",
    "Budget.Reserve",
    "Budget.Settle",
    "Verify.Barred",  # the run caught an operator, for that run alone
]

Attributes = TypedDict(
    "Attributes",
    {
        # Any step.
        "frlm.place": str,  # its journal key
        "frlm.size": int,
        "error.type": str,
        "error.message": str,
        # A session, its turns, cells and sandbox.
        "frlm.run": str,
        "frlm.depth": int,
        "frlm.path": str,
        "frlm.forced": bool,
        "frlm.turn": int,
        "frlm.request": str,  # a hash of a turn's history
        "frlm.seen": str,  # a hash of the output that a turn had seen
        "frlm.file": str,
        "gen_ai.tool.name": str,
        "frlm.repeated": bool,  # a cell that ran again, wholly from the journal
        "frlm.first_row": int,
        "frlm.fragments": int,
        "frlm.sandbox": str,
        "frlm.sandbox.hosted": bool,
        "frlm.sandbox.passed_over": str,
        # A command.
        "process.exit.code": int,
        "frlm.shell.files": str,  # a hash of the changes that came before it
        "frlm.shell.depth": int,  # how many commands had made those
        # A call.
        "gen_ai.request.model": str,
        "gen_ai.request.max_tokens": int,
        "gen_ai.request.temperature": float,
        "frlm.request.venue": str,
        "frlm.bid_msats": int,
        "frlm.fragment": str,
        "frlm.policy_hash": str,
        "frlm.order": int,  # in which its result came
        "frlm.answered_by": int,  # an attempt's span
        "frlm.source": int,  # the key of the span whose answer is reused
        "frlm.model": str,
        "frlm.unchecked": str,  # the operators on whose word it rests, with spaces between
        "frlm.unaudited": bool,
        "frlm.unused": bool,  # it was asked ahead, and never claimed
        "frlm.verdicts": str,  # on its replies, as verdicts.py writes them
        # An attempt.
        "frlm.attempt": int,
        "frlm.worker.id": str,
        "frlm.worker.name": str,
        "frlm.worker.key": str,
        "frlm.operator": str,
        "frlm.venue": str,
        "frlm.validator": bool,
        "frlm.hedge": bool,
        "frlm.cut_off": bool,  # it was lost only because the run's client went away
        "frlm.api": str,
        "server.address": str,
        "frlm.conductor": str,
        "frlm.signed_in": int,  # the span that holds the signature on its result
        "frlm.confidence": float,
        "frlm.nostr.provider": str,
        "frlm.nostr.event": str,
        "gen_ai.usage.input_tokens": int,
        "gen_ai.usage.output_tokens": int,
        "gen_ai.usage.cache_read.input_tokens": int,
        "gen_ai.usage.cache_creation.input_tokens": int,
        "frlm.usage.estimated": bool,
        "frlm.claimed.input_tokens": int,  # where the worker was not believed
        "frlm.claimed.output_tokens": int,
        "frlm.cost_nanos": int,
        "frlm.unconfirmed_nanos": int,  # its reservation, if nobody saw its end
        "frlm.unconfirmed_tokens": int,
        # A check.
        "frlm.needed": int,
        "frlm.most": int,
        "frlm.votes": int,
        "frlm.agreed": bool,
        "frlm.audit": bool,
        "frlm.status": str,
        "frlm.method": str,
        "frlm.divergence": float,
        # Receipts.
        "frlm.receipts": int,
    },
    total=False,
)


def untyped(attributes: Attributes) -> dict[str, Any]:
    """The same object, as the OpenTelemetry SDK's signatures want it."""
    return cast("dict[str, Any]", attributes)
