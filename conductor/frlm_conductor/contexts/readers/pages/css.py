"""What a page's own style sheets do to its reading: hide, strike, raise, or start a line."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import tinycss2
from selectolax.lexbor import LexborHTMLParser, SelectolaxError

_PROPERTIES = {
    **{name: name for name in ("display", "visibility", "vertical-align", "list-style-type")},
    **dict.fromkeys(["text-decoration", "text-decoration-line"], "text-decoration"),
    "list-style": "list-style-type",
    **{name: name for name in ("font-family", "mso-hide", "position", "top", "bottom")},
}
MAX_MATCHES = 10**8  # selectors times elements
# A declaration's weight: whether it is important, then its ids, classes and types. The last wins.
_Weight = tuple[bool, int, int, int]
_INLINE = 10**6
_EMS = {"em": 1, "ex": 0.5, "%": 0.01}  # an offset in pixels only lines something up
_LENGTH = re.compile(rf"([+-]?\d{{0,9}}\.?\d{{1,9}})({'|'.join(_EMS)})")
_MIN_SHIFT_EM = 0.24


class Sheets:
    def __init__(self, page: LexborHTMLParser, sheets: Iterable[str]) -> None:
        self._matched: dict[int, dict[str, tuple[_Weight, str]]] = defaultdict(dict)
        rules = [rule for sheet in sheets for rule in _rules(sheet)]
        elements = page.css("*") if rules else []
        # Most of a site's rules are for its other pages, and name a class that this one lacks.
        classes = {name for each in elements for name in (each.attrs.get("class") or "").split()}
        rules = [rule for rule in rules if rule[1] <= classes]
        self.is_whole = len(rules) * len(elements) <= MAX_MATCHES
        for selector, _, weight, declarations in rules[: MAX_MATCHES // max(1, len(elements))]:
            try:
                nodes = page.css(selector)
            except SelectolaxError:  # a browser passes over a selector that it does not know
                continue
            for node in nodes:
                _apply(self._matched[node.mem_id], declarations, weight)

    def style(self, node_id: int, inline: str | None) -> dict[str, str]:
        found = self._matched.get(node_id, {})
        if inline:
            found = dict(found)
            _apply(found, _declarations(inline), (_INLINE, 0, 0))
        return {name: value for name, (_, value) in found.items()}


_Declarations = tuple[tuple[str, str, bool], ...]


def _apply(
    style: dict[str, tuple[_Weight, str]], declarations: _Declarations, weight: tuple[int, int, int]
) -> None:
    for name, value, is_important in declarations:
        if name not in style or style[name][0] <= (is_important, *weight):
            style[name] = (is_important, *weight), value


def _rules(sheet: Any) -> Iterator[tuple[str, set[str], tuple[int, int, int], _Declarations]]:
    """Each selector, with the classes that it needs, its weight and what it sets."""
    for rule in tinycss2.parse_rule_list(sheet, skip_comments=True, skip_whitespace=True):
        if rule.type == "at-rule" and rule.content:
            if rule.lower_at_keyword != "media" or is_for_screen(tinycss2.serialize(rule.prelude)):
                yield from _rules(rule.content)
        elif rule.type == "qualified-rule" and (declarations := _parsed(rule.content)):
            tokens: list[Any] = []
            for token in (*rule.prelude, ","):
                if token != ",":
                    tokens.append(token)
                    continue
                yield tinycss2.serialize(tokens).strip(), *_measured(tokens), declarations
                tokens = []


def shift(style: dict[str, str]) -> int:
    """1 if the style raises its text, -1 if it lowers it, and else 0."""
    align = style.get("vertical-align", "")
    rise = {"super": 1, "sub": -1}.get(align) or _ems(align)
    if style.get("position") == "relative":
        rise += -_ems(style.get("top", "")) or _ems(style.get("bottom", ""))
    return (rise > _MIN_SHIFT_EM) - (rise < -_MIN_SHIFT_EM)


def _ems(length: str) -> float:
    found = _LENGTH.fullmatch(length)
    return float(found[1]) * _EMS[found[2]] if found else 0


def is_for_screen(media: str) -> bool:
    """Whether a media query holds on a wide screen."""
    return any(
        not any(word in query for word in ("print", "max-", "speech", "not ", "prefers-", "<"))
        for query in media.lower().split(",")
    )


def _measured(tokens: list[Any]) -> tuple[set[str], tuple[int, int, int]]:
    classes, ids, others, types = set(), 0, 0, 0
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "ident" and before == ".":
            classes.add(token.value)
        ids += token.type == "hash"
        others += token.type == "[] block" or before in (".", ":")
        types += token.type == "ident" and before not in (".", ":")
    return classes, (ids, others, types)


@lru_cache(4096)
def _declarations(inline: str) -> _Declarations:
    return _parsed(inline)


def _parsed(block: Any) -> _Declarations:
    return tuple(
        (
            _PROPERTIES[each.lower_name],
            tinycss2.serialize(each.value).strip().lower(),
            each.important,
        )
        for each in tinycss2.parse_blocks_contents(block)
        if each.type == "declaration" and each.lower_name in _PROPERTIES
    )
