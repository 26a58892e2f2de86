"""Rich Text Format. Libraries for it level what is raised, and keep what is hidden."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from frlm_conductor.contexts.readers.outcomes import Converted, Unreadable
from frlm_conductor.contexts.readers.pages import notation, symbols
from frlm_conductor.contexts.readers.pages.counters import BULLET
from frlm_conductor.contexts.readers.pages.flows import BELOW, BESIDE, Flow
from frlm_conductor.contexts.readers.pages.notation import PAGE_BREAK
from frlm_protocol.contexts import Gap

_TOKEN = re.compile(
    rb"\\([a-zA-Z]{1,32})(-?\d{1,10})? ?|\\'([0-9a-fA-F]{2})|\\(.)|([{}])|([^\\{}\r\n]+)|[\r\n]+",
    re.DOTALL,
)
_CHARACTERS = {
    "tab": "\t",
    "line": "\n",
    "emdash": "—",
    "endash": "–",
    "bullet": "•",
    "lquote": "‘",
    "rquote": "’",
    "ldblquote": "“",
    "rdblquote": "”",
    "emspace": " ",
    "enspace": " ",
    "~": " ",
    "_": "-",
}
# Groups that hold no text of the document. So does any that opens with \* and is not listed below.
_UNSEEN = {
    *("colortbl", "stylesheet", "info", "pict", "listtable", "listoverridetable", "nonshppict"),
    *("nonesttables", "shprslt", "sn", "pn", "xe", "tc", "txe", "revtbl", "mmathPict"),
}
# Groups whose text is put elsewhere, or only looked at.
_APART = {
    *("footnote", "annotation", "shptxt", "listtext", "pntext", "fonttbl", "ffl", "sv", "fldinst"),
    *("header", "headerl", "headerr", "headerf", "footer", "footerl", "footerr", "footerf"),
    *("moMath", "mnum", "mden", "msup", "msub", "mrad"),
}
_ENTERED = {"formfield", "shpinst", "nesttableprops", "shppict", "do", "ud"}
_UNREAD = ("v", "strike", "striked", "deleted")
_CODE_PAGES = {
    77: 10000,
    128: 932,
    129: 949,
    134: 936,
    136: 950,
    161: 1253,
    162: 1254,
    163: 1258,
    177: 1255,
    178: 1256,
    186: 1257,
    204: 1251,
    222: 874,
    238: 1250,
}
_MAX_DEPTH = 10_000


def convert(data: bytes) -> Iterator[Converted]:
    reader = _Reader()
    pages = reader.read(data)
    yield notation.document(pages, has_pages=len(pages) > 1)
    yield from dict.fromkeys(reader.gaps)


def pages_of(data: bytes) -> list[str]:
    return _Reader().read(data)


@dataclass
class _Group:
    flow: Flow
    is_unseen: bool = False
    unread: frozenset[str] = frozenset()
    shift: int = 0
    font: int = 0
    in_table: bool = False
    substitutes: int = 1  # the characters after a \u, for readers that lack it


class _Reader:
    def __init__(self) -> None:
        self.gaps: list[Gap] = []
        self._body = Flow("body")
        self._group = _Group(self._body)
        self._margins: dict[str, dict[str, None]] = {"header": {}, "footer": {}}
        self._fonts: dict[int, str] = {}
        self._code_pages: dict[int | None, int] = {None: 1252}  # by font
        self._default_font = 0
        self._bytes = bytearray()
        self._skipping = 0
        self._notes = 0
        self._merge = ""
        self._form: dict[str, int] = {}
        self._options: list[str] = []

    def read(self, data: bytes) -> list[str]:
        if not data.lstrip(codecs.BOM_UTF8 + b" \r\n").startswith(b"{\\rtf"):
            raise Unreadable("damaged, or not an RTF file; save it again")
        stack: list[_Group] = []
        at, is_optional = data.index(b"{"), False
        while token := _TOKEN.match(data, at):
            at = token.end()
            word, number, escaped, symbol, brace, text = token.groups()
            if escaped or text or symbol in (b"\\", b"{", b"}"):
                self._add_bytes(bytes.fromhex(escaped.decode()) if escaped else text or symbol)
                continue
            if word or symbol or brace:
                self._flush()
            if brace == b"{":
                if len(stack) == _MAX_DEPTH:
                    raise Unreadable(f"it nests past the limit of {_MAX_DEPTH:,}; save it again")
                stack.append(self._group)
                self._group = replace(self._group)
            elif brace:
                inner, self._group = self._group, stack.pop()
                if inner.flow is not self._group.flow:
                    self._place(inner.flow)
                if not stack:
                    break
            elif word == b"bin":
                at += max(0, int(number or 0))
            elif symbol == b"*":
                is_optional = True
            elif (word or symbol) and not self._group.is_unseen:
                name = (word or symbol).decode("latin-1")
                self._control(name, None if number is None else int(number), is_optional)
            is_optional &= not (word or brace)
        else:
            self.gaps.append(Gap("", "it is cut short; fetch or save it again"))
            self._flush()
        head, foot = ("".join(f"{text}\n" for text in m if text) for m in self._margins.values())
        return (head + self._body.text().rstrip("\n") + "\n" + foot).split(PAGE_BREAK)

    def _control(self, name: str, number: int | None, is_optional: bool) -> None:
        group, flow = self._group, self._group.flow
        if name in _APART:
            group.flow, group.in_table, group.shift = Flow(name), False, 0
        elif name in ("pict", "object") and not is_optional:
            self._add("[picture]" if name == "pict" else "", is_typed=False)
            group.is_unseen = name == "pict"
        elif name in _UNSEEN or (is_optional and name not in _ENTERED):
            group.is_unseen = True
        elif name in _CHARACTERS:
            self._add(_CHARACTERS[name], is_typed=False)
        elif name in _UNREAD:
            group.unread = group.unread - {name} if number == 0 else group.unread | {name}
        elif name in ("fftype", "ffres", "ffdefres"):
            self._form[name] = number or 0
        elif name in ("par", "\n", "\r", "sect", "nestrow"):
            if not group.unread & {"v", "deleted"}:
                flow.end_paragraph(group.in_table)
        else:
            self._setting(name, number)

    def _setting(self, name: str, number: int | None) -> None:
        group, flow = self._group, self._group.flow
        match name:
            case "u":
                self._skipping = 0
                self._add(chr((number or 0) % 0x10000))
                self._skipping = group.substitutes
            case "uc":
                group.substitutes = number or 0
            case "f":
                group.font = number or 0
            case "deff":
                self._default_font = group.font = number or 0
            case "fcharset" if number in _CODE_PAGES:
                self._code_pages[group.font] = _CODE_PAGES[number]
            case "ansicpg" | "mac" | "pc" | "pca":
                self._code_pages[None] = number or {"mac": 10000, "pc": 437}.get(name, 850)
            case "plain":
                group.unread, group.shift, group.font = frozenset(), 0, self._default_font
            case "super" | "sub" | "nosupersub":
                group.shift = 0 if number == 0 else {"super": 1, "sub": -1}.get(name, 0)
            case "up" | "dn":
                is_shifted = number is None or number >= 4
                group.shift = is_shifted * (1 if name == "up" else -1)
            case "pard" | "intbl":
                group.in_table = name == "intbl"
            case "page" if flow is self._body:
                flow.line.append(PAGE_BREAK)
            case "trowd":
                flow.edges = []
            case "clvmrg" | "clmrg":
                self._merge = BELOW if name == "clvmrg" else BESIDE
            case "cellx":
                flow.edges.append((round(number or 0, -1), self._merge))
                self._merge = ""
            case "nestcell":
                flow.line.append(" | ")
            case "cell":
                flow.end_cell()
            case "row":
                flow.end_row()

    def _add_bytes(self, data: bytes) -> None:
        """They are decoded together, since a character may take two."""
        if not self._group.is_unseen:
            self._bytes += data[self._skipping :]
        self._skipping = max(0, self._skipping - len(data))

    def _flush(self) -> None:
        self._skipping = 0
        if self._bytes:
            font = self._group.font
            code_page = self._code_pages.get(font, self._code_pages[None])
            codec = "mac-roman" if code_page == 10000 else f"cp{code_page}"
            is_symbolic = symbols.is_symbolic(self._fonts.get(font, ""))
            self._add(self._bytes.decode("latin-1" if is_symbolic else codec, "replace"))
            self._bytes.clear()

    def _add(self, text: str, *, is_typed: bool = True) -> None:
        group = self._group
        if group.flow.kind == "fonttbl":
            self._fonts.setdefault(group.font, text.partition(";")[0].strip())
        elif not group.unread:
            line = group.flow.line
            if "\udc00" <= text[:1] <= "\udfff" and line and "\ud800" <= line[-1] <= "\udbff":
                text = (
                    (line.pop() + text)
                    .encode("utf-16", "surrogatepass")
                    .decode("utf-16", "replace")
                )
            if is_typed:
                text = symbols.typed_in(self._fonts.get(group.font, ""), text)
            line.append(notation.shifted(text, group.shift))

    def _place(self, inner: Flow) -> None:
        """Puts the text of a group that was read apart where it belongs."""
        flow, text = self._group.flow, inner.text()
        line = notation.one_line(text)
        if self._group.unread:
            return
        match inner.kind:
            case "footnote":
                self._notes += 1
                flow.line.append(f"[{self._notes}]")
                flow.after.append(f"[{self._notes}] {line}\n")
            case "annotation":
                flow.after.append(notation.comment(text))
            case "shptxt":
                flow.after.append(text.strip("\n") + "\n")
            case "listtext" | "pntext" if line:
                is_bullet = line == "o" or not any(c.isalnum() or c in "☐☑☒✓✗" for c in line)
                flow.line.append(f"{BULLET if is_bullet else line} ")
            case "ffl":
                self._options.append(text)
            case "fldinst":
                flow.line.append(self._field(text))
            case "msup" | "msub":
                flow.line.append(
                    (notation.raised if inner.kind == "msup" else notation.lowered)(text)
                )
            case "moMath" | "mnum" | "mden" | "mrad":
                forms = {"mnum": "(({})/", "mden": "({}))", "mrad": "√({})"}
                flow.line.append(forms.get(inner.kind, "{}").format(text))
            case kind if kind[:6] in self._margins:
                self._margins[kind[:6]][line] = None

    def _field(self, code: str) -> str:
        """What a field shows that is not in its result: a tick, a choice or a symbol."""
        form, options, self._form, self._options = self._form, self._options, {}, []
        chosen = form.get("ffres", 25)
        chosen = form.get("ffdefres", 0) if chosen == 25 else chosen  # 25 stands for the default
        if "FORMCHECKBOX" in code and not form:
            self.gaps.append(Gap("", "it does not say which boxes are ticked; use the original"))
            return "[tick box]"
        if "FORMCHECKBOX" in code:
            return notation.tick(chosen == 1)
        if "FORMDROPDOWN" in code:
            return "".join(options[chosen:][:1])
        return symbols.of_field(code)
