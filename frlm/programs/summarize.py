"""Summarises each fragment, then merges the summaries in a tree. The query says what matters.

A call that fails costs only its own part, and the summary ends by naming what it leaves out. The
embedded model makes up what it summarises, so there the answer is some of the text's own sentences.
"""

import re
from collections import Counter
from typing import NamedTuple, NoReturn

from frlm.env import (
    FINAL,
    Failed,
    Fragment,
    SubQueryError,
    add_gap,
    chunks,
    llm_query,
    llm_query_batched,
    query,
)

FAN_IN = 8
MAX_NAMED = 10
MIN_SPLIT_CHARS = 400
SENTENCES = 12

WRAP = re.compile(r"(?<=.{60})(?<![.?!|])\n|\n(?=[a-z])")  # a line's end, inside a sentence
SENTENCE = re.compile(r"(?m)(?:^(?:[-*•] )?|(?<=[.?!] ))([A-Z][^\n|]{20,300}?[.?!])(?=\s|$)")

SUMMARISE = f"""Summarise the text below in at most 150 words. Keep the names, figures and dates \
that matter, and add nothing of your own. The reader asks: {query}"""
MERGE = f"""Below are summaries of consecutive parts of a text. Merge them into one summary of at \
most 250 words, and add nothing of your own. The reader asks: {query}"""


class Note(NamedTuple):
    text: str
    covers: list[Fragment]


def condense(prompt: str, groups: list[list[Note]], *, merging: bool) -> list[Note]:
    """A note for each group, in order. A group that is too much for the model is done in halves."""
    texts = [
        "\n\n".join(note.text for note in group) if merging else group[0].text for group in groups
    ]
    replies = llm_query_batched([(prompt, text) for text in texts])
    notes = []
    for group, reply in zip(groups, replies, strict=True):
        covers = [fragment for note in group for fragment in note.covers]
        if not isinstance(reply, Failed):
            notes.append(Note(reply.strip(), covers))
        elif reply.kind in ("too_long", "cut_short") and (parts := halves(group, merging)):
            reply.dismiss()
            notes += condense(prompt, parts, merging=merging)
        elif merging:
            notes += group  # they go up a level as they are
        else:
            unread.update({fragment.id: fragment for fragment in covers})
    return notes


def halves(group: list[Note], merging: bool) -> list[list[Note]]:
    if merging:
        middle = len(group) // 2
        return [group[:middle], group[middle:]] if len(group) > 2 else []
    (text, covers), home = group[0], group[0].covers[0]
    middle = len(text) // 2
    parts = [text[:middle], text[middle:]] if len(text) > MIN_SPLIT_CHARS else []
    return [
        [Note(Fragment(part, home.id, home.file, home.lines, home.page), covers)] for part in parts
    ]


def place(fragment: Fragment) -> str:
    where = f"page {fragment.page}" if fragment.page else "lines {}-{}".format(*fragment.lines)
    return f"{fragment.file}, {where}"


def is_embedded() -> bool:
    try:
        llm_query("Any question?", "Any text.", model="tool:relevance")
    except SubQueryError as error:
        return error.kind in ("refused", "unverified")  # the tool is there
    return True


def quote_typical() -> NoReturn:
    """From each stretch of the text, the sentence with most of the words that it often uses."""
    found = {text: part for part in fragments for text in SENTENCE.findall(WRAP.sub(" ", part))}
    advice = "the embedded model cannot write a true one; name a larger --model"
    if not found:
        raise SystemExit(f"There are no sentences to quote for a summary, and {advice}")
    sentences = list(found)
    words = {text: set(re.findall(r"\w{5,}", text.casefold())) for text in sentences}
    uses = Counter(word for each in words.values() for word in each)
    count, lines = min(SENTENCES, len(sentences)), []
    for at in range(count):
        stretch = sentences[at * len(sentences) // count : (at + 1) * len(sentences) // count]
        best = max(stretch, key=lambda t: sum(map(uses.__getitem__, words[t])) / (len(t) + 100))
        lines.append(f"- {best} ({found[best].file})")
        for word in words[best]:  # so that the next says something else
            uses[word] //= 2
    add_gap("a summary", f"these are {count} of the text's own sentences, since {advice}")
    FINAL("\n".join(lines))


fragments = [fragment for fragment in chunks() if fragment.strip()]
if fragments and is_embedded():
    quote_typical()
unread: dict[str, Fragment] = {}
notes = condense(SUMMARISE, [[Note(each, [each])] for each in fragments], merging=False)
while len(notes) > 1:
    count = -(-len(notes) // FAN_IN)
    groups = [notes[i * len(notes) // count : (i + 1) * len(notes) // count] for i in range(count)]
    before, notes = len(notes), condense(MERGE, groups, merging=True)
    if len(notes) >= before:
        break
if not notes:
    FINAL(None)

paragraphs = [note.text for note in notes]
if len(notes) > 1:
    paragraphs.append(f"[These {len(notes):,} summaries could not be merged into one.]")
if unread:
    named = "; ".join(map(place, list(unread.values())[:MAX_NAMED]))
    more = "; and more" if len(unread) > MAX_NAMED else ""
    paragraphs.append(f"[Leaves out {len(unread):,} of {len(fragments):,} parts: {named}{more}.]")
FINAL("\n\n".join(paragraphs))
