"""Equations on one line, as one would type them: (a+b)/2, x^2, √(x)."""

import re
from collections.abc import Callable, Sequence

from frlm_conductor.contexts.readers.pages.notation import lowered, raised
from frlm_conductor.contexts.readers.pages.package import (
    Element,
    attribute,
    child,
    children,
    name_of,
)

_ONE_TERM = re.compile(r"\d+(?:[.,]\d+)?|\w|\([^()]*\)")


def office_math(element: Element, other: Callable[[Element], str]) -> str:
    """Office's own notation. `other` reads the runs of text in it."""

    def read(each: Element) -> str:
        return "" if each is None else office_math(each, other)

    def part(name: str) -> str:
        return read(child(element, name))

    def setting(name: str, default: str) -> str:
        found = attribute(child(element, f"{kind}Pr", name))
        return default if found is None else found

    match kind := name_of(element):
        case "r" | "del":
            return other(element)
        case "f" if setting("type", "") == "noBar":
            return f"{part('num')}; {part('den')}"
        case "f":
            return _beside(element, fraction(part("num"), part("den")))
        case "sSup" | "sSub" | "sSubSup":
            return part("e") + lowered(part("sub")) + raised(part("sup"))
        case "sPre":
            return lowered(part("sub")) + raised(part("sup")) + part("e")
        case "limLow" | "limUpp":
            return part("e") + (lowered if kind == "limLow" else raised)(part("lim"))
        case "rad":
            return root(part("e"), part("deg"))
        case "nary":
            return f"{setting('chr', '∫')}{lowered(part('sub'))}{raised(part('sup'))} {part('e')}"
        case "d":
            inside = setting("sepChr", "|").join(map(read, children(element, "e")))
            return setting("begChr", "(") + inside + setting("endChr", ")")
        case "func":
            return f"{part('fName')} {part('e')}"
        case "acc" | "bar":
            return part("e") + setting("chr", "\u0302" if kind == "acc" else "\u0305")
        case "m" | "eqArr" | "oMathPara":
            return "; ".join(filter(None, map(read, element)))
        case "mr":
            return ", ".join(map(read, element))
    return "" if kind.endswith("Pr") else "".join(map(read, element))


def _beside(element: Element, text: str) -> str:
    """Brackets keep 3 and 1/2 from reading as 31/2."""
    before, after = element.getprevious(), element.getnext()
    touching = "" if before is None else "".join(before.itertext())[-1:]
    touching += "" if after is None else "".join(after.itertext())[:1]
    return f"({text})" if any(map(str.isalnum, touching)) else text


def math_ml(name: str, parts: Sequence[str]) -> str:
    """A MathML element, from the text of each element in it."""
    match name, parts:
        case "mfrac", [above, below]:
            return f"({fraction(above, below)})"
        case "msup" | "mover", [base, above]:
            return base + raised(above)
        case "msub" | "munder", [base, below]:
            return base + lowered(below)
        case "msubsup" | "munderover", [base, below, above]:
            return base + lowered(below) + raised(above)
        case "mroot", [base, degree]:
            return root(base, degree)
        case "msqrt", _:
            return root("".join(parts))
        case "mfenced", _:
            return f"({', '.join(parts)})"
        case "mtable" | "mtr", _:
            return ("; " if name == "mtable" else ", ").join(parts)
        case "semantics", [shown, *_]:
            return shown
    return "".join(parts)


def fraction(above: str, below: str) -> str:
    return "/".join(each if _ONE_TERM.fullmatch(each) else f"({each})" for each in (above, below))


def root(base: str, degree: str = "") -> str:
    return f"{raised(degree)}√({base})"
