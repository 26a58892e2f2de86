"""The formatting that Word's text has, from its own settings and from its styles."""

from typing import NamedTuple

from frlm_conductor.contexts.readers.pages.counters import whole
from frlm_conductor.contexts.readers.pages.package import (
    Element,
    attribute,
    child,
    children,
    name_of,
)

_MIN_SHIFT_HALF_POINTS = 4  # less than this only nudges text into line


class Look(NamedTuple):
    """What changes the reading of a run of text."""

    is_hidden: bool = False
    is_struck: bool = False
    is_double_struck: bool = False
    shift: int = 0  # above 0 is raised
    font: str = ""

    def with_settings(self, settings: Element) -> "Look":
        look = self
        for each in () if settings is None else settings:
            match name_of(each):
                case "vanish":
                    look = look._replace(is_hidden=is_on(each))
                case "strike":
                    look = look._replace(is_struck=is_on(each))
                case "dstrike":
                    look = look._replace(is_double_struck=is_on(each))
                case "vertAlign":
                    shifts = {"superscript": 1, "subscript": -1}
                    look = look._replace(shift=shifts.get(attribute(each) or "", 0))
                case "position" if abs(shift := whole(attribute(each))) >= _MIN_SHIFT_HALF_POINTS:
                    look = look._replace(shift=shift)
                case "rFonts":
                    look = look._replace(font=attribute(each, "ascii") or look.font)
        return look

    @property
    def is_unread(self) -> bool:
        return self.is_hidden or self.is_struck or self.is_double_struck


def is_on(setting: Element) -> bool:
    return setting is not None and attribute(setting) not in ("0", "false", "off")


class Styles:
    def __init__(self, root: Element) -> None:
        self._styles = {attribute(each, "styleId"): each for each in children(root, "style")}
        self._looks: dict[tuple[str | None, Look], Look] = {}
        self._lists: dict[str | None, tuple[str | None, str | None]] = {}

    def look(self, style: str | None, under: Look) -> Look:
        if (style, under) not in self._looks:
            look = under
            for each in reversed(self._chain(style)):
                look = look.with_settings(child(each, "rPr"))
            self._looks[style, under] = look
        return self._looks[style, under]

    def list_of(self, style: str | None) -> tuple[str | None, str | None]:
        """The list that a style puts its paragraphs in, and the level."""
        if style not in self._lists:
            found = [child(each, "pPr", "numPr") for each in self._chain(style)]
            ids, levels = ([attribute(child(f, n)) for f in found] for n in ("numId", "ilvl"))
            self._lists[style] = next(filter(None, ids), None), next(filter(None, levels), None)
        return self._lists[style]

    def _chain(self, style: str | None) -> list[Element]:
        """The style, and then each that it is based on."""
        chain: dict[str, Element] = {}
        while style and style in self._styles and style not in chain:
            chain[style] = self._styles[style]
            style = attribute(child(chain[style], "basedOn"))
        return list(chain.values())
