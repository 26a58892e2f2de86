"""The keywords that a run takes in Python, for type checkers. Written by `scripts/keywords`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from frlm.client.events import OnEvent
from frlm.client.inputs import PathLike
from frlm_protocol.calls import Venue
from frlm_protocol.checks import Tier


class Overrides(TypedDict, total=False):
    """What may be given anew when a run is resumed, or run again with another program."""

    root: str | None
    model: str | Sequence[str] | None
    slots: int | None
    window: int | None
    root_window: int | None
    rpm: int | None
    tpm: int | None
    instructions: str | None
    only_model: str | None
    any_model: bool | None
    venue: Venue | Sequence[Venue] | None
    trusted_only: bool | None
    mask: bool | None
    mask_terms: PathLike | Sequence[str] | None
    swarm: bool | None
    relay: str | Sequence[str] | None
    swarm_provider: str | Sequence[str] | None
    verify: Tier | None
    agree: str | None
    judge: bool | None
    audit: float | None
    max_cost: float | None
    max_total_tokens: int | None
    max_query_cost: float | None
    max_provider_cost: str | Sequence[str] | None
    confirm_above: float | None
    price: str | Sequence[str] | None
    max_calls: int | None
    max_depth: int | None
    max_turns: int | None
    timeout: float | None
    finish_within: str | None
    query_timeout: float | None
    cell_timeout: float | None
    quorum: float | None
    seed: int | None
    no_cache: bool | None
    look_ahead: bool | None


class Options(Overrides, total=False):
    """The keywords of `ask`, `run` and `estimate`. None leaves one to the settings or its default.

    Each means what its flag does, and `follows` is `--continue`. Three have no flag: `text`, one
    text or several by name, is read beside or in place of paths; `tools` are functions that a
    program may call; and `on_event` is told how the run is going.
    """

    include: str | Sequence[str] | None
    exclude: str | Sequence[str] | None
    encoding: str | None
    labels: str | Sequence[str] | Mapping[str, str] | None
    column: str | None
    gold: str | None
    schema: Mapping[str, Any] | PathLike | None
    sample: int | None
    fidelity: float | None
    margin: float | None
    escalate: str | None
    pack: int | None
    param: Mapping[str, str | int | float] | Sequence[str] | None
    examples: Sequence[tuple[str, str]] | PathLike | None
    workspace: PathLike | None
    out: PathLike | None
    overwrite: bool | None
    text: str | Mapping[str, str] | None
    follows: str | None
    tools: Sequence[Callable[..., Any]] | None
    on_event: OnEvent | None
