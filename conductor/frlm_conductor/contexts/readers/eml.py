"""A mail message: its headers and body as one text, and each attachment as a file."""

import codecs
import email
import mimetypes
import re
from collections.abc import Iterator
from email import policy
from email.message import EmailMessage
from typing import cast

import webencodings

from frlm_conductor.contexts.readers import html
from frlm_conductor.contexts.readers.outcomes import Attachment, Converted, Text, Unreadable
from frlm_conductor.contexts.readers.pages import notation
from frlm_protocol.contexts import Gap

_HEADERS = ("From", "Reply-To", "To", "Cc", "Bcc", "Date", "Subject")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_SIGNATURE = re.compile(r"application/(x-)?(pkcs7|pgp)-signature")
_REPORTS = ("message/delivery-status", "message/disposition-notification")
_POLICY = policy.default.clone(refold_source="none")


def convert(data: bytes) -> Iterator[Converted]:
    message = email.message_from_bytes(data.removeprefix(codecs.BOM_UTF8), policy=_POLICY)
    if not message.keys():
        raise Unreadable("it has no mail headers; end its name in .txt if it is text")
    lines = [f"{name}: {value}" for name in _HEADERS for value in _values(message, name)]
    parts = list(_parts(message))
    attachments = [each for each in parts if isinstance(each, Attachment)]
    lines += [f"Attachment: {each.name}" for each in attachments]
    bodies = [each.strip("\n") for each in parts if isinstance(each, str)]
    text = "\n\n".join(["\n".join(lines), *bodies]) + "\n"
    yield Text(text.encode(errors="replace"))
    yield from dict.fromkeys(each for each in parts if isinstance(each, Gap))
    yield from attachments


def _values(message: EmailMessage, name: str) -> Iterator[str]:
    """As unstructured text, since the parser of addresses drops what it does not understand."""
    for key, value in message.raw_items():
        if key.lower() == name.lower():
            yield " ".join(str(_POLICY.header_fetch_parse("Subject", value)).split())


def _parts(part: EmailMessage) -> Iterator[str | Attachment | Gap]:
    kind, children = part.get_content_type(), cast(list[EmailMessage], part.get_payload())
    if kind in _ENCRYPTED:
        yield Gap("", "its body is encrypted, or wrapped in a signature; save it as plain mail")
    elif kind in _REPORTS and part.is_multipart():
        yield "\n".join(f"{key}: {value}" for child in children for key, value in child.items())
    elif part.get_content_maintype() == "message" and part.is_multipart():
        name = part.get_filename("message").removesuffix(".eml")
        yield from (Attachment(f"{name}.eml", _as_bytes(child)) for child in children)
    elif kind == "multipart/alternative" and part.is_multipart():
        yield from _richest([list(_parts(child)) for child in children])
    elif part.is_multipart():
        for child in children:
            yield from _parts(child)
    elif not _SIGNATURE.fullmatch(kind):
        yield from _leaf(part)


def _richest(choices: list[list[str | Attachment | Gap]]) -> Iterator[str | Attachment | Gap]:
    """A mail program shows the last that has text, and offers the others' attachments."""
    with_text = [
        each for each in choices if any(isinstance(part, str) and part.strip() for part in each)
    ]
    for choice in choices:
        is_shown = not with_text or choice is with_text[-1]
        yield from (part for part in choice if is_shown or isinstance(part, Attachment))


def _leaf(part: EmailMessage) -> Iterator[str | Attachment | Gap]:
    kind, data = part.get_content_type(), cast(bytes, part.get_payload(decode=True))
    name = part.get_filename()
    if part.defects and any("Base64" in type(defect).__name__ for defect in part.defects):
        yield Gap("", f"{name or 'its body'} is cut short or damaged; fetch the message again")
    label = part.get_content_charset()
    is_body = kind in ("text/plain", "text/html") or kind.startswith("multipart/")
    if name or part.is_attachment() or not is_body:
        if label and kind.startswith("text/") and (text := _decoded(data, label)) is not None:
            data = text.encode("utf-8-sig")  # the mark counts for more than --encoding
        yield Attachment(name or f"attachment{mimetypes.guess_extension(kind) or ''}", data)
        return
    if (text := _decoded(data, label or "utf-8")) is None:
        yield Gap("", f"its body is not {label or 'utf-8'} text, so some characters are lost")
        text = data.decode(errors="replace")
    if kind != "text/html":
        yield text.replace("\r\n", "\n")
        return
    marked, gaps = html.read(html.parsed(text.replace("\0", "").encode("utf-8-sig")))
    yield notation.finished(notation.without_scans(marked)).removeprefix("\ufeff")
    yield from gaps


def _decoded(data: bytes, label: str) -> str | None:
    """Labels mean what they do on the web, where iso-8859-1 has the euro sign of Windows."""
    try:
        known = webencodings.lookup("utf-8" if label == "us-ascii" else label)
        encoding = known or webencodings.Encoding(label, codecs.lookup(label))
        text: str = webencodings.decode(data, encoding, errors="strict")[0]
    except (LookupError, ValueError, TypeError):
        return None
    return text


def _as_bytes(message: EmailMessage) -> bytes:
    return message.as_bytes(policy=_POLICY)
