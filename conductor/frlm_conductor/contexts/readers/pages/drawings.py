"""DrawingML, in which Word and PowerPoint keep text boxes, tables, charts and SmartArt."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from frlm_conductor.contexts.readers.cell_formats import shown
from frlm_conductor.contexts.readers.pages import notation, symbols
from frlm_conductor.contexts.readers.pages.counters import BULLET, numeral, whole
from frlm_conductor.contexts.readers.pages.equations import office_math
from frlm_conductor.contexts.readers.pages.package import (
    Element,
    Package,
    attribute,
    child,
    children,
    descendant,
    name_of,
)

_NUMERALS = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}
_PUNCTUATION = {"ParenBoth": "({})", "ParenR": "{})", "Plain": "{}"}


def text_body(body: Element, inherited: Callable[[int], Element] = lambda level: None) -> str:
    """A line for each paragraph. `inherited` gives a level's bullet, where a paragraph has none."""
    lines = []
    counts: dict[int, tuple[tuple[str, str], int]] = {}  # by level, the scheme and the last number
    for paragraph in children(body, "p"):
        if not (text := _runs(paragraph)).strip():
            continue
        settings = child(paragraph, "pPr")
        level = max(0, min(8, whole(attribute(settings, "lvl"))))
        if (bullet := bullet_in(settings)) is None:
            bullet = inherited(level)
        counts = {at: each for at, each in counts.items() if at <= level}
        before, kind = counts.pop(level, None), "buNone" if bullet is None else name_of(bullet)
        if kind == "buAutoNum":
            scheme = bullet.get("type", ""), bullet.get("startAt", "1")
            number = before[1] + 1 if before and before[0] == scheme else whole(scheme[1], 1)
            counts[level] = scheme, number
            form = next((v for k, v in _PUNCTUATION.items() if scheme[0].endswith(k)), "{}.")
            text = f"{form.format(numeral(number, _NUMERALS.get(scheme[0][:7], '1')))} {text}"
        elif kind != "buNone":
            text = f"{BULLET} {text}"
        lines.append(f"{'  ' * level}{text}\n")
    return "".join(lines)


def bullet_in(settings: Element) -> Element:
    kinds = ("buNone", "buAutoNum", "buChar", "buBlip")
    return next(
        (each for each in (() if settings is None else settings) if name_of(each) in kinds), None
    )


def _runs(element: Element) -> str:
    match name_of(element):
        case "br":
            return "\n"
        case "oMath" | "oMathPara":
            return office_math(element, lambda run: "".join(run.itertext()))
        case "AlternateContent":
            return _runs(element[0])
        case "r" | "fld":
            settings = child(element, "rPr")
            if attribute(settings, "strike") not in (None, "noStrike"):
                return ""
            text = symbols.typed_in(
                attribute(child(settings, "latin"), "typeface") or "",
                element.findtext("{*}t") or "",
            )
            font = attribute(child(settings, "sym"), "typeface") or "Symbol"
            text = re.sub("[\uf020-\uf0ff]", lambda found: symbols.typed_in(font, found[0]), text)
            shift = whole((attribute(settings, "baseline") or "").removesuffix("%"))
            return notation.shifted(text, shift)
    return "".join(map(_runs, element))


def table(element: Element) -> str:
    return notation.table(
        [
            notation.Cell(
                text_body(child(cell, "txBody")),
                whole(cell.get("gridSpan"), 1),
                whole(cell.get("rowSpan"), 1),
            )
            for cell in children(row, "tc")
            if not {cell.get("hMerge"), cell.get("vMerge")} & {"1", "true"}
        ]
        for row in children(element, "tr")
    )


def graphic(package: Package, part: str, element: Element) -> str:
    """The text of the chart or SmartArt that an element of `part` refers to, if it does."""
    if chart := package.target(part, descendant(element, "chart")):
        return _chart(package.xml(chart))
    if diagram := package.target(part, descendant(element, "relIds"), "dm"):
        return _diagram(package.xml(diagram))
    return ""


def _chart(space: Element) -> str:
    """Its titles, and the figures that it was last drawn from: a column for each series."""
    titles = [
        notation.one_line("".join(t.itertext("{*}t", "{*}v"))) for t in space.iter("{*}title")
    ]
    series = list(space.iter("{*}ser"))
    rows: dict[tuple[int, str], dict[int, str]] = defaultdict(dict)
    for column, each in enumerate(series):
        labels = _points(child(each, "cat")) or _points(child(each, "xVal"))
        for index, value in (_points(child(each, "val")) or _points(child(each, "yVal"))).items():
            rows[index, labels.get(index, "")][column] = value
    names = [
        " ".join(child(s, "tx").itertext("{*}v")) if child(s, "tx") is not None else ""
        for s in series
    ]
    title = "; ".join(filter(None, titles))
    lines = [f"[chart: {title}]\n" if title else "[chart]\n"]
    lines += [notation.row(["", *names])] if any(names) else []
    for (_, label), values in sorted(rows.items()):
        lines.append(notation.row([label, *(values.get(at, "") for at in range(len(series)))]))
    return "".join(lines)


def _points(source: Element) -> dict[int, str]:
    if source is None:
        return {}
    number_format = source.findtext(".//{*}formatCode")
    points: dict[int, str] = {}
    for point in source.iter("{*}pt"):  # a category may have several levels, the inner first
        index, text = whole(point.get("idx")), point.findtext("{*}v") or ""
        if number_format:
            text = _formatted(text, point.get("formatCode", number_format))
        points[index] = f"{text} {points.get(index, '')}".strip()
    return points


def _formatted(text: str, number_format: str) -> str:
    from openpyxl.styles.numbers import is_date_format
    from openpyxl.utils.datetime import from_excel

    try:
        number = float(text)
        return shown(from_excel(number) if is_date_format(number_format) else number, number_format)
    except (ValueError, OverflowError):
        return text


def _diagram(model: Element) -> str:
    """SmartArt as an outline, in which a box is indented below the one that it belongs to."""
    texts = {point.get("modelId"): text_body(child(point, "t")) for point in model.iter("{*}pt")}
    below: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for link in model.iter("{*}cxn"):
        if link.get("type", "parOf") == "parOf":
            below[link.get("srcId")].append((whole(link.get("srcOrd")), link.get("destId")))

    def outline(point: str, depth: int) -> Iterator[str]:
        if (text := texts.pop(point, None)) is None:
            return
        if text:
            yield f"{'  ' * depth}{BULLET} {notation.one_line(text)}\n"
        for _, each in sorted(below[point]):
            yield from outline(each, depth + bool(text))

    inner = {each for links in below.values() for _, each in links}
    tops = sorted(texts, key=lambda point: point in inner)
    return "".join(line for point in tops for line in outline(point, 0))
