"""A run's receipts and attestations as signed Nostr events: hashes and amounts, never text."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from frlm_protocol.attestations import Attestation
from frlm_protocol.errors import StorageError, UsageError
from frlm_protocol.identity import NodeKey
from frlm_protocol.nostr.delivery import deliver
from frlm_protocol.nostr.pool import open_pool
from frlm_traces.receipts import Line
from frlm_traces.spans import DAMAGE, Spans

VERSION = 2
APP_DATA = 30078  # NIP-78. It is addressable, so publishing again replaces and does not repeat
RECEIPTS_PER_EVENT = 12  # which fit the 4,096 characters of a strict relay
MAX_EVENTS = 10_000

Record = tuple[str, dict[str, object]]  # a `d` tag, and the content


def records(run: str, lines: Iterable[Line], attested: Iterable[Record]) -> list[Record]:
    found = list(itertools.islice(itertools.chain(_receipts(run, lines), attested), MAX_EVENTS + 1))
    if len(found) > MAX_EVENTS:
        raise UsageError(
            f"run {run} would take over the limit of {MAX_EVENTS:,} events; use --out FILE.csv"
        )
    return found


def _receipts(run: str, lines: Iterable[Line]) -> Iterator[Record]:
    amounts = ("span", "input_tokens", "output_tokens", "cost_nanos", "checked", "status")
    each = (
        {name: getattr(line, name) for name in amounts}
        | {"operator": _hash(line.operator.encode()), "model": _hash(line.model.encode())}
        for line in lines
    )
    for number in itertools.count(1):
        if not (some := list(itertools.islice(each, RECEIPTS_PER_EVENT))):
            return
        yield f"frlm/{run}/receipts/{number}", {"run": run, "receipts": some}


def attestations(spans: Spans, run: str, run_number: int) -> Iterator[Record]:
    """Without the reason, which can quote text, or the request's hash, which confirms a guess.

    The hash of the whole stands for both, and takes the validator's signature to work out.
    """
    for span in spans.of_run(run_number):
        if "attestation" not in span.payloads:
            continue
        try:
            data = spans.payload(span, "attestation")
            attestation = msgspec.json.decode(data, type=Attestation)
        except DAMAGE:
            attestation = None
        if not (attestation and attestation.is_signed()):
            raise StorageError(
                f"the attestation in span {span.id} is not genuine; see `frlm trace verify {run}`"
            )
        finding = attestation.finding
        kept = ("validator", "method", "status", "divergence")
        fields = {name: getattr(finding, name) for name in kept}
        fields |= {"model": _hash(finding.model.encode()), "sha256": _hash(data)}
        yield f"frlm/{run}/attestation/{span.id}", {"run": run, "attestation": fields}


async def publish(key: NodeKey, relays: Sequence[str], found: Sequence[Record]) -> bool:
    """True once every relay has accepted every event. Raises PeerError if one does not."""
    for url in dict.fromkeys(relays):
        async with open_pool([url], key.secret) as pool:
            for name, fields in found:
                content = msgspec.json.encode({"version": VERSION, **fields}).decode()
                tags = [["d", name], ["t", "frlm"]]
                await deliver(pool, pool.signer.sign(APP_DATA, content, tags))
    return True


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
