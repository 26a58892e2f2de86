"""Finds the secrets in UTF-8 text.

Kingfisher's rules know providers' tokens by their form. The patterns here add what has no form of
its own, and is known by what stands before it: `password=`, `Bearer`, a URL's user.
"""

import re
import string
import threading
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

import stringzilla

from frlm_protocol.patterns import deferred

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

MAX_SECRET_BYTES = 16 * 2**10  # with the words that show it to be one

Span = tuple[int, int]

_LOWER_CASE = bytes(range(256)).lower()
_TOKEN_BYTES = (string.ascii_letters + string.digits + "_-+/").encode()
_TOKEN_OR_SPACE = bytes(ord("x" if byte in _TOKEN_BYTES else " ") for byte in range(256))
_SHORTEST_TOKEN = b"x" * 20
# Many of the rules want a space or a quote after a token, and would miss one in a table or a URL.
_PUNCTUATION_TO_SPACE = bytes.maketrans(b",|<)]}\0", b"       ")
_RANDOM = deferred(
    rb"(?<![A-Za-z0-9])(?=[A-Za-z0-9]{10})"
    rb"(?:[A-Za-z0-9]*?\d[A-Za-z]+\d|(?:[A-Za-z0-9]*?[a-z][A-Z0-9]{2}){2}|[A-Za-z0-9]{32})"
)

# The patterns see the text in lower case. Each is tried only where its first letters stand.
_VALUE = (
    rb"""(?:\\?["'](?P<quoted>[^\s"'\\]{4,4096}+)\\?["']|(?P<bare>[^\s"'\\,;&|<`\x1b]{4,4096}+))"""
)
_COLOUR = rb"(?:\x1b\[[\d;]{0,20}m){0,4}+"  # a logger may colour a field's name, sign and value
_SIGN = rb"""(?P<sign>[ \t]*(?:=>|:=|[:=>])[ \t]*|"\s+value=)"""
_IS = rb"""(?P<end>\\?["'])?""" + _COLOUR + _SIGN + _COLOUR + _VALUE
_KEY_KINDS = "api access secret private auth account client license signing encryption master app"
_KEY_KIND = "|".join(
    f"(?<={kind})|(?<={kind}[_.-])" for kind in (*_KEY_KINDS.split(), "preshared")
).encode()
_PASSWORDS = {
    b"pass": deferred(rb"(?:pass(?:word|wd|phrase)|(?<![a-z0-9])pass|(?<=require)pass)" + _IS),
    b"pwd": deferred(rb"(?<=[;_])pwd" + _IS),
}
_TOKENS = {
    b"secret": deferred(rb"secret(?:_key_base)?" + _IS),
    b"token": deferred(rb"(?<!next)(?<!next_)(?<!page)(?<!page_)token" + _IS),
    b"auth": deferred(rb"auth" + _IS),
    b"key": deferred(rb"(?=key(?:-data)?[\\\"' \t:=>\x1b])(?:%b)key(?:-data)?" % _KEY_KIND + _IS),
}
# Elsewhere than in settings, a key is more often a record's than a lock's.
_ANY_KEY = {
    b"key": deferred(
        rb"(?<!public)(?<!public[_-])(?<!pub)(?<!host_)key" + _IS.replace(b"{4,", b"{24,")
    )
}
_BASE64_LINES = rb"((?:(?:\s|\\[rn])*+[a-z0-9+/=]{16,}+){1,200})"
_MARKED = [
    (b"://", rb"://[^\s:/@\"',]{0,100}+:([^\s/@\"',]{3,500}+)@[\w\[]"),
    (b"bearer ", rb"bearer +(?=[a-z._~+/-]*\d)([\w.~+/=-]{16,8192})"),
    (b"authorization", rb"authorization[\\\"']*[:=] *[\\\"']*(?:basic|token) +([\w+/=-]{12,4096})"),
    (b"--password ", rb"--password +[\"']?(?=[a-z]*\d)([^\s\"']{6,200})"),
    (b"login ", rb"(?<!\S)login \S+\s+password (?=[a-z]*\d|\S+\s*(?:\Z|machine ))(\S{4,500})"),
    (b":$", rb":(\$(?:apr1|2[aby]|[156y])\$[\w./$=]{20,200})"),
    (b"akia", rb"(?<![a-z0-9])(akia[a-z0-9]{16})(?![a-z0-9])"),
    (b"sk-", rb"(?<![\w-])(sk-(?=[a-z_-]*\d)(?=[\w-]{0,100}?[a-z0-9]{16})[\w-]{20,300})"),
    (b"private-lines: ", rb"private-lines: \d+" + _BASE64_LINES),
    (
        b"private key",
        rb"(?s)private key(?: block)?-----"
        rb"(?:(?=.{0,400}?[a-z0-9+/]{40})((?:(?!-----).){40,14000}+)(?=-----end)|%b)"
        % _BASE64_LINES,
    ),
]
_AFTER_MARK = {mark: deferred(pattern) for mark, pattern in _MARKED}

_PLACEHOLDER = deferred(
    rb"(?i)[$%<{\[(*#@!=:]\W|[$%][a-z_]+%?\Z|[<{\[(]|[~.]*/[a-z0-9_./-]*\Z|\w+://|(.)\1+\Z|\.\.\."
    rb"|.*(?:example|your[_-]|changeme|redacted|placeholder|xxxx)"
    rb"|(?:none|null|true|false|string|bytes|required|optional|text|bool|boolean|secret)\W*\Z"
    rb"|[a-z_-]*(?:pass|pwd)[a-z_-]*\W*\Z"
)
_CALL = deferred(rb"[\w.$]+[(\[]")
_NAME = deferred(
    rb"(?:[A-Za-z_]+(?:\.[A-Za-z_]+\d?)+|[a-z]+(?:_[a-z]+\d{0,3})+|[A-Z]+(?:_[A-Z]+\d?)+)\W*\Z"
)
_SETTING = deferred(
    rb"""(?x)[ \t]*+(?:
        (?:export[ ]|-[ ])?["']?[A-Za-z_/@:][\w./@:-]{0,200}?["']?[ \t]*[:=][ \t]*+
            (?:"(?:[^"\\]|\\.)*+"|'[^']*'|(?:Bearer[ ])?[^\s(]*+|\{.*\}|\[.*\]),?(?:[ \t]+\#.*)?
        | \[[\w ."'/:@-]+\] | [\[\]{},\s]+ | -[ ]\S+ | ---
        | <[\w/?!][^>]*>(?:[^<]*</\w+>)?
        | (?:(?:machine|login|password|account)[ ]\S+[ ]*)+ | \w+[ ]"[^"]*"[ ]\{
    )\s*"""
)
_SAMPLED_BYTES = 8192
_SETTINGS_SHARE = 0.8

_loading = threading.Lock()


def find_secrets(text: bytes) -> list[Span]:
    """In order, and with none overlapping."""
    merged: list[Span] = []
    for start, end in sorted((*_by_context(text), *_by_form(text))):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def looks_random(value: bytes) -> bool:
    return bool(_RANDOM.search(value))


def is_settings(text: bytes) -> bool:
    """Whether it opens as INI, YAML, TOML, JSON, XML and `.env` files do: a name, and a value."""
    sample = text[:_SAMPLED_BYTES].strip()
    if sample.startswith(b'{"') and b"\n" not in sample:
        return True
    lines = [line for line in sample.split(b"\n", 40)[:40] if line.strip()[:1] not in b"#;"]
    allowed = len(lines) * (1 - _SETTINGS_SHARE)
    for line in lines:
        allowed -= not _SETTING.fullmatch(line)
        if allowed < 0:
            return False
    return bool(lines)


def _by_form(text: bytes) -> Iterator[Span]:
    if not _has_random_word(text):  # most prose and code has none, and need not wait for the rules
        return
    with _loading:
        scanner = _scanner()
    for finding in scanner.scan(stringzilla.translate(text, _PUNCTUATION_TO_SPACE)):
        if finding.visible:
            yield finding.location["start_offset"], finding.location["end_offset"]


@cache
def _scanner() -> "Scanner":
    """Scanning makes no request. Kingfisher compiles its rules once, and keeps them in a cache."""
    from kingfisher_sdk import Scanner

    return Scanner(base64=False)


def _has_random_word(text: bytes) -> bool:
    words, end = stringzilla.translate(text + b" ", _TOKEN_OR_SPACE), 0
    while (start := stringzilla.find(words, _SHORTEST_TOKEN, end)) >= 0:
        end = words.index(b" ", start)
        if _RANDOM.search(text, start, end):
            return True
    return False


def _by_context(text: bytes) -> Iterator[Span]:
    lower = stringzilla.translate(text, _LOWER_CASE)
    for match in _matches(lower, _AFTER_MARK):
        start, end = match.span(match.lastindex or 0)
        if not match[0].startswith(b"://") or not _PLACEHOLDER.match(text[start:end]):
            yield start, end
    in_settings = None  # most texts need not be asked
    for patterns in (_PASSWORDS, _TOKENS, _ANY_KEY):
        for match in _matches(lower, patterns):
            span = match.span("quoted" if match["quoted"] else "bare")
            value = text[slice(*span)]
            if _PLACEHOLDER.match(value) or (match["bare"] and _is_no_value(match)):
                continue
            if in_settings is None:
                in_settings = is_settings(text)
            if patterns is _ANY_KEY:
                is_secret = in_settings and looks_random(value) and b"." not in value
            elif patterns is _PASSWORDS and in_settings:
                # `password = tiger` names a variable in a program, but here is the password.
                is_secret = bool(match["quoted"]) or not _CALL.match(value)
            elif match["bare"] and (_CALL.match(value) or _NAME.match(value)):
                is_secret = False
            else:
                is_secret = _is_secret(value, match, patterns is _PASSWORDS)
            if is_secret:
                yield span


def _is_no_value(match: re.Match[bytes]) -> bool:
    """What follows a quoted name unquoted is a number or code. `a:secret:b` is one name."""
    before = match.string[match.start() - 1 : match.start()]
    return bool(match["end"]) or (before == b":" and match["sign"] == b":")


def _is_secret(value: bytes, match: re.Match[bytes], is_password: bool) -> bool:
    is_mixed = bool(re.search(rb"\d", value) and re.search(rb"[A-Za-z]", value))
    if not is_password:
        return len(value) >= 12 and (is_mixed or looks_random(value))
    after = match.string[match.end() : match.end() + 1]
    is_field = (
        match["sign"] in (b"=", b">") and after in b" \r\n&;<\x1b" and value[-1:] not in b")]}"
    )
    if match[0].startswith((b"pass=", b"pass:", b"pass ", b'pass"')):  # as often a test's result
        return is_mixed
    return bool(match["quoted"]) or is_mixed or is_field or looks_random(value)


def _matches(lower: bytes, patterns: dict[bytes, re.Pattern[bytes]]) -> Iterator[re.Match[bytes]]:
    find = stringzilla.Str(lower).find
    for mark, pattern in patterns.items():
        at = 0
        while (at := find(mark, at)) >= 0:
            if match := pattern.match(lower, at):
                yield match
            at = match.end() if match else at + len(mark)
