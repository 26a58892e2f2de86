"""NIP-90's events for text generation: a request, feedback on it, its result, its cancellation."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import nostr_sdk as sdk

from frlm_protocol.calls import Request
from frlm_protocol.codec import printable
from frlm_protocol.errors import ProtocolError, UsageError
from frlm_protocol.identity import check_public_key
from frlm_protocol.nostr.events import Event, Signer

REQUEST = 5050
RESULT = 6050
FEEDBACK = 7000
DELETION = 5
HANDLER = 31990

MAX_LISTED_KEYS = 256
STRFRY_TAG_BYTES = 1024  # the most that it takes in a tag with a one-letter name
_TEXT_INPUTS = ("text", "prompt")  # the NIP lists only the first; kind 5050's example has the other


def parse_keys(texts: Sequence[str], flag: str, limit: int = MAX_LISTED_KEYS) -> tuple[str, ...]:
    """Turns public keys, as npub or hex, into hex, with no duplicates."""
    keys: dict[str, None] = {}
    for number, text in enumerate(texts, 1):
        try:
            key = sdk.PublicKey.parse(text).to_hex()
            check_public_key(key)
        except (sdk.NostrSdkError, ValueError):
            # Not quoted, since it may be a secret key given by mistake.
            raise UsageError(
                f"{flag} takes a public key, as npub1… or 64 hex digits; number {number} is not one"
            ) from None
        keys[key] = None
    if len(keys) > limit:
        raise UsageError(f"{flag} is given {len(keys)} keys, the limit {limit}")
    return tuple(keys)


def values(event: Event, name: str) -> list[str]:
    return [tag[1] for tag in event.tags if len(tag) > 1 and tag[0] == name]


def is_encrypted(event: Event) -> bool:
    return any(tag[:1] == ["encrypted"] for tag in event.tags)


def size_bytes(event: Event) -> int:
    return len(msgspec.json.encode(event))


# A customer's side.


def job_request(
    signer: Signer, request: Request, relays: Sequence[str], provider: str | None
) -> Event:
    """The text is one input. Split over several, a provider might read only the first."""
    tags = [
        ["i", request.chat()[-1].content, "text"],
        ["output", "text/plain"],
        ["bid", str(request.bid_msats or 0)],
        ["relays", *relays],
        ["salt", secrets.token_hex(8)],  # or twins in one second would share an id
    ]
    params = {"max_tokens": request.max_tokens, "temperature": request.temperature}
    tags += [["param", name, str(value)] for name, value in params.items() if value is not None]
    if provider:
        tags.append(["p", provider])
    return signer.sign(REQUEST, "", tags)


def cancellation(signer: Signer, job: Event) -> Event:
    return signer.sign(DELETION, "", [["e", job.id], ["k", str(REQUEST)]])


def is_about(event: Event, job: Event) -> bool:
    """Whether it names this request, and quotes no other."""
    if event.kind not in (RESULT, FEEDBACK) or job.id not in values(event, "e"):
        return False
    try:
        return all(
            msgspec.json.decode(quoted, type=_Quoted).id == job.id
            for quoted in values(event, "request")
        )
    except (msgspec.DecodeError, RecursionError):
        return False


def status_of(event: Event) -> tuple[str, str]:
    """A status, and the provider's words on it."""
    tag = next((tag for tag in event.tags if tag[:1] == ["status"]), [])
    _, status, words, *_ = *tag, "", "", ""
    return status, printable(words or event.content)


def amount_msats(event: Event) -> int | None:
    with suppress(ValueError):
        return max(0, int((event.tag("amount") or "")[:20]))
    return None


class _Quoted(msgspec.Struct):
    id: str


# A provider's side.


@dataclass(frozen=True)
class Order:
    """What a request asks for."""

    text: str
    params: dict[str, str]


def read_order(signer: Signer, job: Event) -> Order:
    """Raises ProtocolError, in words that the customer may be sent and that quote no input."""
    tags = job.tags
    if is_encrypted(job):
        try:
            secret = signer.decrypt_nip04(job.pubkey, job.content)
            tags = [*tags, *msgspec.json.decode(secret, type=list[list[str]])]
        except msgspec.DecodeError:
            raise ProtocolError("the encrypted content is not a list of tags") from None
    inputs = [tag for tag in tags if tag[:1] == ["i"]]
    if any(len(tag) < 3 or tag[2] not in _TEXT_INPUTS for tag in inputs):
        raise ProtocolError("only inputs of the types prompt and text are served; none is fetched")
    text = "\n\n".join(tag[1] for tag in inputs)
    if not text.strip():
        raise ProtocolError("the request has no text in an i tag")
    if not (job.tag("output") or "text/").startswith("text/"):
        raise ProtocolError("the only output is text")
    return Order(text, {tag[1]: tag[2] for tag in tags if len(tag) > 2 and tag[0] == "param"})


def feedback(signer: Signer, job: Event, status: str, words: str = "") -> Event:
    said = ["status", status, words] if words else ["status", status]
    return signer.sign(FEEDBACK, "", [said, ["e", job.id], ["p", job.pubkey]])


def job_result(signer: Signer, job: Event, text: str, room_bytes: int) -> Event:
    """The copies of the inputs, and then of the request, are left out if they would not fit."""
    tags, inputs = [["e", job.id], ["p", job.pubkey]], []
    if is_encrypted(job):
        text = signer.encrypt_nip04(job.pubkey, text)
        tags.append(["encrypted"])
    else:
        given = (tag for tag in job.tags if len(tag) > 1 and tag[0] == "i")
        inputs = [tag for tag in given if len(tag[1].encode()) <= STRFRY_TAG_BYTES]
    quoted = ["request", msgspec.json.encode(job).decode()]
    for copies in ([quoted, *inputs], [quoted], []):
        event = signer.sign(RESULT, text, [*tags, *copies])
        if size_bytes(event) <= room_bytes:
            break
    return event


def announcement(signer: Signer, name: str, about: str) -> Event:
    """NIP-89. Its `d` is fixed, so that a restart replaces the earlier one."""
    content = msgspec.json.encode({"name": name, "about": about}).decode()
    return signer.sign(HANDLER, content, [["d", "frlm"], ["k", str(REQUEST)]])
