"""Answers a question from the passages that a search finds, and cites the lines that say so.

The answer is None when they do not give one. There are two ways to read them. Workers with the
embedded model also have the `relevance` tool, which picks the little that so small a model can
read. Where no worker has that tool, the model is taken to be a larger one, and reads them all.
"""

import math
import re
from collections import Counter
from itertools import accumulate
from typing import NoReturn

from frlm.env import (
    FINAL,
    Fragment,
    SubQueryError,
    TooLargeToIndex,
    chunks,
    cite,
    files,
    grep,
    llm_query,
    llm_query_batched,
    query,
    select_fragments,
)

PASSAGES = 16
PASSAGES_RANKED = 12
PASSAGES_FOR_SMALL_MODEL = 3
PASSAGE_TOKENS = 256
SHORT_CHARS = 8000  # so little is read whole if it has none of the question's words
MAX_QUOTES = 3
COMMON_LINES = 5000  # words that are on this many lines between them are not all rare

# The tool's scores run from about -11 to 11.
RELEVANCE = "tool:relevance"
HOPELESS = -1.5  # below this, nothing is read
SURE = 2.0  # below this, the model is asked whether the text answers at all
NEARLY_AS_GOOD = 1.5

READ_ALL = """{text}

Question: {query}

Answer briefly, using only the passages above. After the answer, give the number of each passage \
that it rests on, like [P2]. If they do not give the answer, reply only "unanswerable"."""

# Told that it may decline, a small model often does so with the answer in front of it.
READ_BEST = """Text:
{text}

Using only the text, answer in one short sentence: {query}"""

CHECK = """Text:
{text}

Question: {query}

Does the text state the answer to the question?"""

DECLINES = re.compile(r"(?i)\W*(unanswerable|the (text|passages?) (does|do)( not|n't) )")
# Such a question can be answered in its own words.
OFFERS_CHOICE = re.compile(r"(?i)^(is|are|was|were|do|does|did|has|have|can|will|should)\b| or ")
MARK = re.compile(r" *\[(P\d+(?:, *P\d+)*)\]")
# A sentence ends at a stop, at a blank line, or before a line that opens a record or a list item.
SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=\u3002)|\n\s*\n|\n(?=[\d\[{]|[-*] )")
# Chinese, Japanese and Korean are compared a character at a time.
WORD = re.compile(r"[\u3040-\ud7a3]|[^\W\u3040-\ud7a3]+")
NAME_OR_NUMBER = re.compile(r"(?<=[\w,] )[A-Z]\w+|\b\d+\b")
FILLER = {"a", "an", "the", "is", "are", "was", "were", "has", "have", "do", "does", "of", "that"}

ASKING = {"how", "what", "when", "where", "which", "who", "why", "did", "many", "much", "to", "in"}

Quote = tuple[Fragment, str]


def words(text: str) -> set[str]:
    return set(WORD.findall(text.lower())) - FILLER


def quotes_for(answer: str, passages: list[Fragment], most: int = MAX_QUOTES) -> list[Quote]:
    """The few sentences that between them hold most of the answer."""
    sentences = [(p, text) for p in passages for text in SENTENCE_END.split(p) if text.strip()]
    asked, wanted = words(query), words(answer) | words(query)

    def worth(quote: Quote) -> int:
        # Long words say more than short ones, and what the answer adds says most.
        return sum(len(word) * (1 if word in asked else 2) for word in words(quote[1]) & wanted)

    quotes = [max(sentences, key=worth)]
    enough = worth(quotes[0]) / 4
    while len(quotes) < most:
        wanted -= words(quotes[-1][1])
        best = max(sentences, key=worth)
        if worth(best) <= enough:
            break
        quotes.append(best)
    return sorted(quotes, key=sentences.index)


def finish(answer: str, quotes: list[Quote]) -> NoReturn:
    for passage, quote in quotes:
        cite(passage, quote)
    FINAL(answer)


def ranked(passages: list[Fragment]) -> list[tuple[float, Fragment]]:
    """Best first. Unrelated lines drown an answer, so each likeliest sentence is scored too."""
    texts = [text for p in passages for text in (p, quotes_for("", [p], most=1)[0][1])]
    # The first goes alone because its failure is then raised, where a batch would leave gaps.
    replies = [
        llm_query(query, texts[0], model=RELEVANCE),
        *llm_query_batched([(query, text) for text in texts[1:]], model=RELEVANCE, quorum=1),
    ]
    scores = [float(str(reply)) for reply in replies]
    best = map(max, scores[::2], scores[1::2])
    return sorted(zip(best, passages, strict=True), key=lambda pair: -pair[0])


def comes_from(answer: str, text: str) -> bool:
    """Whether it takes something from the text, and brings no name or number of its own."""
    added, given = words(answer) - words(query), words(text)
    named = added & words(" ".join(NAME_OR_NUMBER.findall(answer)))
    return bool(added & given or OFFERS_CHOICE.search(query)) and named <= given


def read_best(passages: list[Fragment], *, sure: bool) -> NoReturn:
    # The best comes last, next to the question, and each paragraph takes one line.
    paragraphs = re.split(r"\n\s*\n", "\n\n".join(reversed(passages)))
    text = "\n".join(" ".join(paragraph.split()) for paragraph in paragraphs).strip()
    if sure or llm_query(CHECK.format(text=text, query=query), labels=["yes", "no"]) == "yes":
        answer = llm_query(READ_BEST.format(text=text, query=query)).strip()
        if comes_from(answer, text) and not DECLINES.match(answer):
            finish(answer, quotes_for(answer, passages))
    FINAL(None)


def read_all(passages: list[Fragment]) -> None:
    """Returns if they give no answer. What does not fit the model's window is read in halves."""
    by_mark = {f"P{number}": passage for number, passage in enumerate(passages, 1)}
    text = "\n\n".join(f"[{mark}] {p.file}\n{p.strip()}" for mark, p in by_mark.items())
    try:
        reply = llm_query(READ_ALL.format(text=text, query=query))
    except SubQueryError as error:
        if error.kind != "too_long" or len(passages) == 1:
            raise
        read_all(passages[: len(passages) // 2])
        read_all(passages[len(passages) // 2 :])
        return
    answer = MARK.sub("", reply).strip()
    if answer and not DECLINES.match(answer):
        marks = re.findall(r"P\d+", " ".join(MARK.findall(reply)))
        used = [passage for mark, passage in by_mark.items() if mark in marks]
        quotes = [quote for passage in used for quote in quotes_for(answer, [passage])]
        finish(answer, quotes or quotes_for(answer, passages))


def grepped() -> list[Fragment]:
    """The lines with most of the question's rarest words.

    A common word fills a grep's limit early, so it costs little to find it out and drop it.
    """
    asked = words(query) - ASKING
    patterns = {w: rf"\b{w}\b" if w.isascii() else w for w in sorted(asked)}
    rare, lines = list(patterns), []
    while rare:
        lines = grep("(?i)" + "|".join(patterns[word] for word in rare), COMMON_LINES)
        if len(lines) < COMMON_LINES:
            break
        seen = Counter(word for line in lines for word in words(line))
        rare.remove(max(rare, key=seen.__getitem__))
    common = [patterns[word] for word in patterns if word not in rare]
    if common and not (rare and lines):  # common words may still be rare together
        lines = grep("(?i)^" + "".join(f"(?=.*{each})" for each in common), PASSAGES) or lines
    seen = Counter(word for line in lines for word in words(line))
    weights = {w: math.log(1 + COMMON_LINES / (seen[w] or 1)) if w in rare else 0.5 for w in asked}
    return sorted(lines, key=lambda line: -math.fsum(weights[w] for w in words(line) & asked))


def whole_if_short() -> list[Fragment]:
    if any(size > SHORT_CHARS for size in accumulate(map(len, files.values()))):
        return []
    return [part for part in chunks(PASSAGE_TOKENS) if part.strip()]


try:
    found = select_fragments(query, PASSAGES) or whole_if_short()
except TooLargeToIndex:
    found = grepped()[:PASSAGES]
if not found:
    FINAL(None)
try:
    scored = ranked(found[:PASSAGES_RANKED])
except SubQueryError as error:
    if error.kind == "no_worker":
        read_all(found)
        FINAL(None)
    if error.kind in ("refused", "too_long"):  # the tool judges only short questions in English
        read_best(found[:PASSAGES_FOR_SMALL_MODEL], sure=False)
    raise
top = scored[0][0]
if top < HOPELESS:
    FINAL(None)
near = [passage for score, passage in scored if score > top - NEARLY_AS_GOOD]
read_best(near[:PASSAGES_FOR_SMALL_MODEL], sure=top >= SURE)
