"""The numbers of Word's lists and clauses, which Word counts as it draws and does not save."""

import re
from collections import defaultdict

from frlm_conductor.contexts.readers.pages import symbols
from frlm_conductor.contexts.readers.pages.counters import BULLET, numeral, whole
from frlm_conductor.contexts.readers.pages.package import Element, attribute, child, children
from frlm_conductor.contexts.readers.pages.word_styles import Styles, is_on

NUMERALS = {
    "lowerLetter": "a",
    "upperLetter": "A",
    "lowerRoman": "i",
    "upperRoman": "I",
    "decimalZero": "01",
}
_TICKS = "☐☑☒✓✔✗✘"
_LEVELS = 9


class Numbering:
    """Lists that share a definition share its counters, unless one says where it starts."""

    def __init__(self, root: Element, styles: Styles) -> None:
        self._styles = styles
        self._definitions = {
            attribute(e, "abstractNumId"): e for e in children(root, "abstractNum")
        }
        self._lists = {attribute(each, "numId"): each for each in children(root, "num")}
        self._resolved: dict[str, tuple[str | None, dict[int, Element], dict[int, int]]] = {}
        self._counts: dict[str | None, dict[int, int]] = defaultdict(dict)

    def next(self, own: Element, style: str | None) -> str:
        """The label of a paragraph with this `numPr` and style, indented and with a space after."""
        list_id, level_id = self._styles.list_of(style)
        list_id = attribute(child(own, "numId")) or list_id
        if list_id is None or list_id not in self._lists:
            return ""
        level = whole(attribute(child(own, "ilvl")) or level_id, -1)
        if level < 0:
            levels = self._resolve(list_id)[1]
            named = (at for at, each in levels.items() if attribute(child(each, "pStyle")) == style)
            level = next(named, 0) if style else 0
        return self.count(list_id, level)

    def count(self, list_id: str, level: int) -> str:
        """The label of the next item at this level of this list."""
        if list_id not in self._lists:
            return ""
        definition, levels, restarts = self._resolve(list_id)
        if level not in levels:
            return ""

        def setting(at: int, name: str) -> str | None:
            return attribute(child(levels.get(at), name))

        counts = self._counts[definition]
        for at in range(level):  # a list may open below its top level
            if at not in counts:
                counts[at] = restarts.pop(at, whole(setting(at, "start")))
        following = counts[level] + 1 if level in counts else whole(setting(level, "start"))
        counts[level] = restarts.pop(level, following)
        for at in [at for at in counts if at > level]:
            if level < whole(setting(at, "lvlRestart"), _LEVELS):
                del counts[at]

        def number(found: re.Match[str]) -> str:
            at = int(found[1]) - 1
            kind = "" if is_on(child(levels[level], "isLgl")) else setting(at, "numFmt") or ""
            count = counts.get(at, whole(setting(at, "start")))
            return "" if kind == "none" else numeral(count, NUMERALS.get(kind, "1"), doubles=True)

        label = (setting(level, "lvlText") or "").strip()
        if setting(level, "numFmt") != "bullet":
            label = re.sub(r"%([1-9])", number, label)
        elif label:
            font = attribute(child(levels[level], "rPr", "rFonts"), "ascii") or ""
            label = shown if (shown := symbols.typed_in(font, label)) in _TICKS else BULLET
        return "  " * level + f"{label} " * bool(label)

    def _resolve(self, list_id: str) -> tuple[str | None, dict[int, Element], dict[int, int]]:
        """A list's definition, its levels, and the starts that it has yet to apply."""
        if list_id not in self._resolved:
            key = attribute(child(self._lists[list_id], "abstractNumId"))
            if style := attribute(child(self._definitions.get(key), "numStyleLink")):
                linked = self._lists.get(self._styles.list_of(style)[0])
                key = attribute(child(linked, "abstractNumId")) or key
            own = children(self._definitions.get(key), "lvl")
            levels, restarts = {whole(attribute(each, "ilvl")): each for each in own}, {}
            for override in children(self._lists[list_id], "lvlOverride"):
                at = whole(attribute(override, "ilvl"))
                if (level := child(override, "lvl")) is not None:
                    levels[at] = level
                if start := attribute(child(override, "startOverride")):
                    restarts[at] = whole(start)
            levels = {at: each for at, each in levels.items() if 0 <= at < _LEVELS}
            self._resolved[list_id] = key, levels, restarts
        return self._resolved[list_id]
