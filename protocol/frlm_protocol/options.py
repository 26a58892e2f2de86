"""Every option of a run, declared once.

The command line's flags, the settings and the HTTP body are made from these rows as frlm starts.
The Python keywords are for type checkers, so `scripts/keywords` writes them out.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, get_args

from msgspec import Meta, Struct, structs

from frlm_protocol.calls import Count, Positive, Venue
from frlm_protocol.checks import MAX_VOTERS, Policy, Tier
from frlm_protocol.errors import UsageError

Seconds = Annotated[float, Meta(gt=0, le=10**9)]
Dollars = Annotated[float, Meta(ge=0, le=10**9)]
Share = Annotated[float, Meta(gt=0, le=1)]
Texts = tuple[str, ...]
DURATION_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}

# In the order of `--help`. A command takes whole groups, or single options by name.
Group = Literal[
    "models", "routing", "market", "checks", "limits", "reading", "arguments", "output", "other"
]


def parse_amount(text: str, units: Mapping[str, int]) -> float | None:
    """The sum of numbers with units, as in `1h 30m` or `2GB`. None if the text is not one."""
    sizes = {unit.lower(): size for unit, size in units.items()}
    text = text.lower().replace(" ", "")
    parts = re.findall(r"([0-9]{1,12}(?:\.[0-9]{1,12})?)([a-z]+|$)", text)
    if "".join(map("".join, parts)) != text or any(unit not in sizes for _, unit in parts):
        return None
    return sum(float(number) * sizes[unit] for number, unit in parts)


class Flag(Struct, frozen=True):
    """What an option is like outside the code. Its flag, keyword and setting all have its name."""

    group: Group
    metavar: str  # "" for a switch. One with FILE or REPO in it is completed as a path
    help: str  # the row's default is added to it
    http: bool = False  # a request may set it, so it is never a path, a model's spec or a URL
    repeat: bool | None = None  # None: if the row's type is `Texts`
    keyword: str = ""  # its type in Python, where that takes more than the row's


# fmt: off
class Options(Struct, frozen=True):
    """Those that are recorded with a run, and can come from settings.

    Defaults are stored too, so that changing one changes no run that is on record.
    """

    # The caller's own worker, which runs in the caller's process.
    root: Annotated[str | None, Flag(
        "models", "SPEC", "The model that writes programs, such as openai:gpt-6-sol.")] = None
    model: Annotated[Texts, Flag("models", "SPEC",
        "A model for sub-queries: local: or mlx:REPO_OR_FOLDER, or else ollama:, anthropic: or "
        "openai:NAME[@BASE_URL]. Repeatable.")] = ()
    slots: Annotated[Annotated[int, Meta(ge=1, le=65_536)] | None, Flag(
        "models", "N", "Calls that each of those models takes at once.")] = None
    window: Annotated[Annotated[int, Meta(ge=64, le=2**40)] | None, Flag(
        "models", "TOKENS", "Their context window, where frlm cannot find it out.")] = None
    root_window: Annotated[Annotated[int, Meta(ge=64, le=2**40)] | None, Flag(
        "models", "TOKENS", "The root's alone, in place of --window.")] = None
    rpm: Annotated[Positive | None, Flag(
        "models", "N", "Requests that each of them is sent in a minute, at most.")] = None
    tpm: Annotated[Annotated[int, Meta(ge=64, le=2**40)] | None, Flag(
        "models", "N", "Tokens that each of them uses in a minute, at most.")] = None

    instructions: Annotated[Annotated[str, Meta(max_length=16_000)] | None, Flag(
        "models", "TEXT", "Your own advice to the root model.", http=True)] = None

    only_model: Annotated[str | None, Flag(
        "routing", "NAME", "Send sub-queries only to workers with this model.", http=True)] = None
    any_model: Annotated[bool, Flag(
        "routing", "", "Let workers with other models answer too, beside --model.")] = False
    venue: Annotated[tuple[Venue, ...], Flag(
        "routing", "LIST", "Only to these venues: local, edge, datacenter.", http=True)] = ()
    trusted_only: Annotated[bool, Flag(
        "routing", "", "Only to trusted workers.", http=True)] = False
    mask: Annotated[bool, Flag("routing", "",
        "Hide personal details from untrusted workers and hosted models.", http=True)] = False
    # A path stands for the terms in its file.
    mask_terms: Annotated[Texts, Flag("routing", "FILE",
        "Hide these words too, one on each line. Implies --mask.",
        repeat=False, keyword="PathLike | Sequence[str]")] = ()

    verify: Annotated[Tier | None, Flag("checks", "TIER",
        "best-effort, redundant or attested.  [default: best-effort]", http=True)] = None
    agree: Annotated[str | None, Flag("checks", "N/M",
        "Operators that must agree, of those asked.  [default: 2/3]", http=True)] = None
    judge: Annotated[bool, Flag(
        "checks", "", "Let a validator's model say whether two free texts agree.")] = False
    audit: Annotated[float, Meta(ge=0, le=1), Flag(
        "checks", "FRACTION", "Of an untrusted worker's jobs, to check again.")] = 0.03
    quorum: Annotated[float, Meta(gt=0, le=1), Flag(
        "other", "FRACTION", "Go on once this share of each batch has answered.")] = 1.0

    # Each limit is over the whole tree of child runs. A request may lower one, but not raise it.
    max_cost: Annotated[Dollars, Flag("limits", "USD", "For the whole run.", http=True)] = 10.0
    max_total_tokens: Annotated[Count | None, Flag(
        "limits", "N", "For the whole run.", http=True)] = None
    max_query_cost: Annotated[Dollars | None, Flag(
        "limits", "USD", "For one sub-query, with its retries and checks.")] = None
    max_provider_cost: Annotated[Texts, Flag(
        "limits", "WHO=USD", "For one server, model or operator.")] = ()
    confirm_above: Annotated[Dollars | None, Flag(
        "limits", "USD", "Ask before a batch that would take the run past this.")] = None
    price: Annotated[Texts, Flag("limits", "[WHO:]UNIT=USD,…",
        "What a model, operator or venue costs. Units: input, output, cache_read, cache_write (a "
        "million tokens), job, second, megabyte. Repeatable.")] = ()
    max_calls: Annotated[Count, Flag("limits", "N", "Sub-queries in the run.", http=True)] = 10**6
    max_depth: Annotated[int, Meta(ge=0, le=16), Flag(
        "limits", "N", "Levels of child runs.", http=True)] = 2
    max_turns: Annotated[Positive, Flag(
        "limits", "N", "Root turns in each session.", http=True)] = 30
    timeout: Annotated[Seconds | None, Flag(
        "limits", "SECONDS", "For the whole run.", http=True)] = None
    finish_within: Annotated[str | None, Flag("limits", "DURATION",
        "Spend the least that ends the run in this time, such as 20m or 1h30m.", http=True)] = None
    query_timeout: Annotated[Seconds, Flag(
        "limits", "SECONDS", "For one sub-query, once it has a worker.")] = 300.0
    cell_timeout: Annotated[Seconds, Flag(
        "limits", "SECONDS", "For one cell's own computing.")] = 120.0

    seed: Annotated[int, Meta(ge=0, le=2**32 - 1), Flag(
        "other", "N", "For the program's random numbers.", http=True)] = 0
    no_cache: Annotated[bool, Flag("other", "", "Ask every sub-query afresh.", http=True)] = False
    look_ahead: Annotated[bool, Flag("other", "",
        "Ask a loop's sub-queries before it reaches them. Some may go unused.", http=True)] = False

    @property
    def masks(self) -> bool:
        return self.mask or bool(self.mask_terms)

    def finish_within_s(self) -> float | None:
        if self.finish_within is None:
            return None
        if not (seconds := parse_amount(self.finish_within, DURATION_UNITS | {"": 1})):
            raise UsageError(
                f"--finish-within cannot be {self.finish_within!r}: it is a time above 0, "
                "such as 90s, 20m, 1h30m or 2d"
            )
        return seconds

    def policy(self) -> Policy:
        match = re.fullmatch(r"([0-9]{1,2})/([0-9]{1,2})", self.agree or "2/3")
        needed, most = map(int, match.groups()) if match else (0, 0)
        if not most / 2 < needed <= most <= MAX_VOTERS:
            raise UsageError(
                f"--agree cannot be {self.agree!r}: it is N/M, such as 2/3, "
                f"with N more than half of M, and M at most {MAX_VOTERS}"
            )
        tier = self.verify or ("redundant" if self.agree else "best-effort")
        return Policy(tier, (needed, most), self.judge)


class Arguments(Struct, frozen=True, omit_defaults=True):
    """Those that are for the program. It sees them as the dict `arguments`.

    There, each label has its definition or "", and columns are spelt as in the tables.
    """

    labels: Annotated[dict[str, str] | None, Flag("arguments", "A,B",
        "The labels to choose from, each NAME or NAME=DEFINITION. Repeatable.",
        http=True, repeat=True, keyword="str | Sequence[str] | Mapping[str, str]")] = None
    column: Annotated[str | None, Flag("arguments", "NAME",
        "The column that the model reads.  [default: the whole row]", http=True)] = None
    gold: Annotated[str | None, Flag("arguments", "COLUMN",
        "Labels that you already have, to score the model against.", http=True)] = None
    schema: Annotated[dict[str, Any] | None, Flag("arguments", "JSON_OR_FILE",
        "A JSON Schema for the answer, or for each row that a program extracts.",
        http=True, keyword="Mapping[str, Any] | PathLike")] = None
    sample: Annotated[Positive | None, Flag(
        "arguments", "N", "Try a random part: this many rows or fragments.", http=True)] = None
    fidelity: Annotated[Share | None, Flag("arguments", "SHARE",
        "Ask about fewer rows. At least this share, such as 0.95, still get the model's own label.",
        http=True)] = None
    margin: Annotated[Share | None, Flag("arguments", "SHARE",
        "Only count, from a sample, to within this share of the rows, such as 0.02.",
        http=True)] = None
    escalate: Annotated[Annotated[str, Meta(min_length=1)] | None, Flag("arguments", "MODEL",
        "Send doubtful rows to this stronger model: a spec, or a worker's model's name.")] = None
    pack: Annotated[Annotated[int, Meta(ge=1, le=100)] | None, Flag(
        "arguments", "N", "Let up to this many short rows share a call.", http=True)] = None
    param: Annotated[dict[str, str] | None, Flag("arguments", "KEY=VALUE",
        "For your own or a published program, which reads it from `params`. Repeatable.",
        http=True, repeat=True, keyword="Mapping[str, str | int | float] | Sequence[str]")] = None
    examples: Annotated[tuple[tuple[str, str], ...] | None, Flag("arguments", "FILE",
        "Labelled rows to learn from: a table with the text, and --gold's column or else `label`.",
        keyword="Sequence[tuple[str, str]] | PathLike")] = None


class _ClientOptions(Struct):
    """Those that the caller's process acts on. They are not recorded, and are not settings."""

    swarm: Annotated[bool, Flag("market", "",
        "Let swarm_query publish its text on Nostr, where anyone can read it.")] = False
    relay: Annotated[Texts, Flag("market", "URL", "For --swarm.  [default: the conductor's]")] = ()
    swarm_provider: Annotated[Texts, Flag("market", "KEY",
        "A provider that counts as an operator of its own: npub or hex. Repeatable.")] = ()

    include: Annotated[Texts, Flag(
        "reading", "GLOB", "In folders, read only files that match.")] = ()
    exclude: Annotated[Texts, Flag("reading", "GLOB", "In folders, skip files that match.")] = ()
    encoding: Annotated[str | None, Flag(
        "reading", "NAME", "Of the text files, such as cp1252 or utf-16.  [default: utf-8]")] = None

    workspace: Annotated[str | None, Flag("arguments", "REPO",
        "A git repository. shell() runs commands in a copy, and changes come back as a patch.",
        keyword="PathLike")] = None

    out: Annotated[str | None, Flag("output", "FILE",
        "Write the run's rows to a .csv, .jsonl or .xlsx file.", keyword="PathLike")] = None
    overwrite: Annotated[bool, Flag(
        "output", "", "Let --out replace a file that is not frlm's own output.")] = False
# fmt: on


class Option(NamedTuple):
    name: str
    type: Any
    default: Any
    flag: Flag


@cache
def all_options() -> list[Option]:
    """The rows above, group by group."""
    rows = [
        Option(field.name, field.type, field.default, get_args(field.type)[-1])
        for table in (Options, Arguments, _ClientOptions)
        for field in structs.fields(table)
    ]
    return sorted(rows, key=lambda row: get_args(Group).index(row.flag.group))
