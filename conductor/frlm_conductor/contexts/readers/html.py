"""HTML: the text that a browser would show, with a line for each block and table row."""

import re
from collections.abc import Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode

from frlm_conductor.contexts.readers.outcomes import Converted, Text

_UNSEEN = {"script", "style", "template", "noscript", "iframe"}
_UNSEEN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "br", "caption", "dd", "details", "div", "dt"),
    *("figcaption", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "header", "hr", "li"),
    *("main", "nav", "option", "p", "section", "summary", "table", "title", "tr"),
}


def convert(data: bytes) -> Iterator[Converted]:
    lines: list[str] = []
    line: list[str] = []
    # A stack, since pages nest deeper than Python recurses. None stands for the end of a block.
    stack: list[LexborNode | None] = [None, LexborHTMLParser(data.decode()).root]
    while stack:
        node = stack.pop()
        if node is None:
            lines.append(" ".join("".join(line).split()).removeprefix("| "))
            line.clear()
        elif node.is_text_node:
            line.append(node.text_content or "")
        elif node.is_element_node and _is_seen(node):
            children = reversed(list(node.iter(include_text=True)))
            if node.tag == "pre":
                lines += [" ".join("".join(line).split()), node.text().strip("\n")]
                line.clear()
            elif node.tag in _BLOCKS:
                stack += [None, *children, None]
            else:
                line.append(" | " if node.tag in ("td", "th") else "")
                stack += children
    yield Text("".join(f"{text}\n" for text in lines if text).encode())


def _is_seen(node: LexborNode) -> bool:
    attributes = node.attributes
    is_hidden = "hidden" in attributes or _UNSEEN_STYLE.search(attributes.get("style") or "")
    return node.tag not in _UNSEEN and not is_hidden
