"""Answers a question from the passages that a search finds, and cites the lines that say so.

The answer is None when they do not give one. There are two ways to read them. Workers with the
embedded model also have the `relevance` tool, which picks the little that so small a model can
read. If keywords bring it nothing good, it is given what a search by meaning finds. A question in
another language is answered with the sentence that a multilingual tool scores highest.
Where no worker has these tools, the model is taken to be a larger one, and reads all the passages.

A question may ask for every match, as a list or a count. A larger model makes a list from all the
passages that have a word of the question. Wherever matching passages go unread, they are a gap.
"""

import calendar
import math
import re
from collections import Counter
from itertools import accumulate
from typing import NoReturn

from frlm.env import (
    FINAL,
    Failed,
    Fragment,
    SubQueryError,
    TooLargeToIndex,
    add_gap,
    arguments,
    chunks,
    cite,
    files,
    grep,
    llm_query,
    llm_query_batched,
    query,
    rows,
    select_fragments,
    table_columns,
)

PASSAGES = 16
PASSAGES_RANKED = 12
PASSAGES_FOR_SMALL_MODEL = 3
PASSAGES_FOR_LIST = 512
PASSAGES_COUNTED = 2000
WORDS_SEARCHED_ALONE = 8
PASSAGE_TOKENS = 256
SHORT_CHARS = 8000  # so little is read whole if it has none of the question's words
SHORT_FOR_LIST_CHARS = 64_000  # a list may need passages that have none of them
MAX_EMBEDDED_CHARS = 1_000_000  # a longer text is not searched by meaning
MAX_QUOTES = 3
HEADER_CHARS = 2000
COMMON_LINES = 5000  # words that are on this many lines between them are not all rare

# The tool's scores run from about -11 to 11.
RELEVANCE = "tool:relevance"
HOPELESS = -1.5  # below this, nothing is read
SURE = 2.0  # below this, the model is asked whether the text answers at all
NEARLY_AS_GOOD = 1.5
PLAIN, PLAIN_LEAD = 1.0, 3.0  # a sentence with this score and lead is itself the answer
MULTILINGUAL = "tool:multilingual-relevance"  # its scores have the same range
HOPELESS_MULTILINGUAL = -2.3
PASSAGES_RANKED_MULTILINGUAL = 8
NEXT_SENTENCE = 5.0
SHORT_ANSWER_CHARS = 290

READ_ALL = """{text}

Question: {query}

Answer briefly, using only the passages above. After the answer, give the number of each passage \
that it rests on, like [P2]. If they do not give the answer, reply only "unanswerable"."""

READ_FOR_LIST = """{text}

Question: {query}

Give every item that answers it, one to a line, using only the passages above. After each, give \
the number of its passage, like [P2]. If they give none, reply only "unanswerable"."""

# Told that it may decline, a small model often does so with the answer in front of it.
READ_BEST = """Text:
{text}

Using only the text, answer in one short sentence: {query}"""

CHECK = """Text:
{text}

Question: {query}

Does the text state the answer to the question?"""

RESTATE = """Question: {query}

Answer: {answer}

Give that answer as JSON, and add no facts to it."""

DECLINES = re.compile(r"(?i)\W*(unanswerable|the (text|passages?) (does|do)( not|n't) )")
# Such a question can be answered in its own words.
OFFERS_CHOICE = re.compile(r"(?i)^(is|are|was|were|do|does|did|has|have|can|will|should)\b| or ")
MARK = re.compile(r" *\[(P\d+(?:, *P\d+)*)\]")
# A sentence ends at a stop, at a blank line, or before a line that opens a record or a list item.
SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[\u3002\uff01\uff1f])|\n\s*\n|\n(?=[\d\[{]|[-*] )")
# A short, whole sentence of prose that does not lean on the one before it.
STANDS_ALONE = re.compile(
    r"(?!(?:He|She|It|They|This|These)\b)[A-Z][^|`{}]{15,290}(?<![ .][A-Z])\."
)
# Chinese, Japanese and Korean are compared a character at a time.
WORD = re.compile(r"[\u3040-\ud7a3]|[^\W\u3040-\ud7a3]+")
NAME_OR_NUMBER = re.compile(r"(?<=[\w,] )[A-Z]\w+|\b\d+\b")
SUBJECT = re.compile(r"(?im)^Subject: ((?:(?:re|aw): *)*)(.+)")
NOT_THE_SENDER_S = re.compile(r"(?m)^(?:>|(?:From|To|Cc|Date|Sent|Subject):).*")
HEADINGS = re.compile(r"(?:[^\n,:;]{1,30}\n)+(?=[A-Z][a-z]*[ -][a-z])")
FILLER = {"a", "an", "the", "is", "are", "was", "were", "has", "have", "do", "does", "of", "that"}

ASKING = {"how", "what", "when", "where", "which", "who", "why", "did", "many", "much", "to", "in"}
LISTING = {"list", "all", "every", "each", "enumerate", "mention", "mentions", "were", "me", "or"}

# These know English only. In another language, a list shows by how many passages its answer cites.
AUXILIARY = r"(?:is|was|do|does|did|has|can|could|should|would|will|must|may)\b"
# After "which", a later word in -s is a verb if its object, a preposition or a clause follows.
AFTER_VERB = r"(?:an?|the|its|his|my|our|this|me|us|it|to|in|on|at|with|from|as|when|if)\b"
NOT_PLURAL = rf"{AUXILIARY}|{AFTER_VERB}|\w*(?:ss|sis|tus)\b"
PLURAL = rf"(?!{NOT_PLURAL})(?:[\w-]+s|people|children|staff|women|men)\b"
ASKS_FOR_LIST = re.compile(
    r"(?i)\b(?:(?<!at )all|every|each(?! other)|everything|everyone|enumerate)\b"
    r"|(?:^\W*|[.:,] |\b(?:please|you|and|me an?) )list\b|\b(?:which|what|who) (?:are|were|of)\b"
    rf"|^\W*(?:find|name|show|give|identify)(?: me)?(?: the)? "
    rf"(?:(?!wh|how|{AUXILIARY}|of\b|for\b)\S+ ){{0,3}}{PLURAL}"
    rf"|\bwhich {PLURAL}|\bwhat {PLURAL} (?!{AFTER_VERB})"
    rf"|\b(?:which|what) (?:(?!{AUXILIARY}|{AFTER_VERB})\S+ ){{1,2}}{PLURAL}(?! {AFTER_VERB})"
)
# "How many days does a refund take?" looks up one figure, and "How many failed?" counts.
ASKS_FOR_COUNT = re.compile(
    rf"(?i)^\W*count\b|\bhow (?:many times\b|many (?!(?:\S+ ){{1,3}}{AUXILIARY}))"
)
# What the embedded model cannot do from a few passages.
ASKS_FOR_WORK = re.compile(
    r"(?i)^\W*(?:please |(?:can|could) you )?(?:compare|contrast|rank|sort|translate|write|draft"
    r"|rewrite|plot|chart|predict|forecast|analy[sz]e|evaluate|recommend|suggest|calculate)\b"
    r"|\b(?:contradict|inconsisten)\w*|\bover time\b|\b(?:across|in) all\b"
)
ASKS_TO_EXTRACT = re.compile(r"(?i)\W*(?:please )?(?:extract|pull out)\b")
ASKS_FOR_ROWS = re.compile(r"(?i)\W*(?:please )?(?:which|list|show|find|give|name|who)\b")
ASKS_FOR_JUDGEMENT = re.compile(r"(?i)\W*(?:will|should|why|is there an?)\b")
COMPARES_ROWS = re.compile(
    r"(?i)\b(?:first|last|(?:old|new|earli|lat|long|short)est|most|top|no|not|never|without)\b"
    r"|n['\u2019]t\b"
)
NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}\b")
COUNTS_PARTS = re.compile(r"(?i)^\W*count\b|\b(?:mention\w*|about|times|contain)\b")
# Short words that tell English from German, French, Spanish, Italian, Portuguese and Dutch.
ENGLISH = (FILLER | ASKING | {"for", "with", "can", "and"}) - {"a", "an", "in", "was", "do"}
NOT_ENGLISH = re.compile(
    r"\b(?:wer|wie|wo|wann|warum|welche[mnrs]?|wo(?:r?an|mit|von|für)|ist|sind|wurden?|der|die|das"
    r"|de[mns]|ein|eine[mnrs]?|und|von|für|quel(?:le)?s?|qui|que|quand|où|combien|est|les?|la|du"
    r"|qué|quién|cuál|cuándo|cuánt[oa]s|dónde|cómo|el|los|chi|che|il|qual|quem|wat|hoe|het|een)\b"
)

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


def stems(text: str) -> set[str]:
    return {re.sub(r"(?<=...)(ing|ed|es|e|s)$", "", word) for word in words(text)}


def leave_unread(passages: list[Fragment]) -> None:
    if passages:
        least = "at least " if len(found) >= PASSAGES_COUNTED else ""
        some = f"{len(passages):,} matching passage{'s' * (len(passages) > 1)}"
        what = "{}{}, such as {}:{}-{}".format(least, some, passages[0].file, *passages[0].lines)
        why = "left unread; to read them, use --program extract, or a --root model"
        add_gap(what, why, len(passages))


def answer_with(answer: str | None) -> NoReturn:
    if answer and (schema := arguments["schema"]):
        if "properties" in schema:  # or the embedded model gives the schema itself back
            schema = {"additionalProperties": False} | schema
        FINAL(llm_query(RESTATE.format(query=query, answer=answer), schema=schema))
    FINAL(answer)


def finish(answer: str | None, quotes: list[Quote], read: list[Fragment]) -> NoReturn:
    """Ends a run that read only the best passages."""
    if wants_every_match:
        # A passage matches if it has the question's words that the best all have, or scored well.
        best = [passage for passage, _ in quotes] or found[:PASSAGES_FOR_SMALL_MODEL]
        shared = stems(" ".join(topic)).intersection(*map(stems, best))
        done, relevant = {p.id for p in read}, {p.id for score, p in scored if score >= HOPELESS}
        unread = [p for p in found if p.id not in done]
        leave_unread([p for p in unread if p.id in relevant or shared <= stems(p)])
    if answer is None and scored and wants_count and COUNTS_PARTS.search(query):
        needs_root()
    # That no row reads like an answer does not show that the table lacks one.
    is_of_rows = answer is None and scored and is_tables()
    if is_of_rows and (names_column() or compares_rows or names_a_cell()):
        needs_root()
    if answer and scored and (reply := reply_to(quotes)):
        answer, quotes = f'{answer}\nA reply says: "{" ".join(reply[1].split())}"', [*quotes, reply]
    for passage, quote in quotes:
        cite(passage, quote)
    answer_with(answer)


def reply_to(quotes: list[Quote]) -> Quote | None:
    """What a reply to the quoted message says on the question, since it may be a correction."""
    subjects = {p.file: SUBJECT.search(files[p.file][:HEADER_CHARS]) for _, p in scored}
    quoted = {passage.file for passage, _ in quotes}
    threads = {subject[2] for name in quoted if (subject := subjects.get(name))}
    sentences = [
        (passage, text.strip())
        for _, passage in scored
        if passage.file not in quoted and (subject := subjects[passage.file])
        if subject[1] and subject[2] in threads
        for text in SENTENCE_END.split(NOT_THE_SENDER_S.sub("", passage))
        if text.strip() and text.strip() in passage
        if not any(words(text) <= words(files[name][:SHORT_CHARS]) for name in quoted)
    ]
    scores = scored_by(RELEVANCE, [text for _, text in sentences]) if sentences else []
    return sentences[scores.index(max(scores))] if scores and max(scores) >= PLAIN else None


def is_tables() -> bool:
    return 0 < len(table_columns()) == len(files)


def names_column() -> bool:
    names = " ".join(name for columns in table_columns().values() for name in columns)
    return bool(stems(names.replace("_", " ")) & stems(" ".join(topic)))


def names_a_cell() -> bool:
    return bool(NAME.search(query)) and not names_a_stranger()


def names_a_stranger() -> bool:
    """Whether it has a name that no file has. The embedded models would answer of another."""
    if query.istitle() or not is_english():
        return False
    names = set(NAME.findall(query)) - {*calendar.month_name, *calendar.day_name}
    starts = {name[:4].lower() for name in names}  # so that "Italian" finds "Italy"
    starts = {start for start in starts if not any(start in path.lower() for path in files)}
    return any(not grep(f"(?i){start}", 1) for start in sorted(starts))


def ranked(passages: list[Fragment]) -> list[tuple[float, Fragment]]:
    """Best first. Unrelated lines drown an answer, so each likeliest sentence is scored too."""
    texts = [text for p in passages for text in (p, quotes_for("", [p], most=1)[0][1])]
    scores = scored_by(RELEVANCE, texts)
    best = map(max, scores[::2], scores[1::2])
    return sorted(zip(best, passages, strict=True), key=lambda pair: -pair[0])


def is_english() -> bool:
    letters = [letter for letter in query if letter.isalpha()]
    foreign, lower = 2 * sum(map(str.isascii, letters)) < len(letters), query.lower()
    english = sum(word in ENGLISH for word in WORD.findall(lower))
    return english > 0 if foreign else english >= len(NOT_ENGLISH.findall(lower))


def scored_by(tool: str, texts: list[str]) -> list[float]:
    # The first goes alone because its failure is then raised, where a batch would leave gaps.
    replies = [
        llm_query(query, texts[0], model=tool),
        *llm_query_batched([(query, text) for text in texts[1:]], model=tool, quorum=1),
    ]
    return [float(str(reply)) for reply in replies]


def quote_best(passages: list[Fragment]) -> NoReturn:
    """The embedded model writes other languages badly, so the answer is the text's own sentence."""
    by_passage = scored_by(MULTILINGUAL, [*passages])
    order = sorted(range(len(passages)), key=lambda at: -by_passage[at])
    best = [passages[at] for at in order[:2]]
    sentences = [(p, text.strip()) for p in best for text in SENTENCE_END.split(p) if text.strip()]
    scores = scored_by(MULTILINGUAL, [text for _, text in sentences])
    if max(*scores, *by_passage) < HOPELESS_MULTILINGUAL:
        finish(None, [], [])
    # A sentence of the better passage is the likelier. The next best joins it if both are short.
    worth = [s + by_passage[passages.index(p)] for s, (p, _) in zip(scores, sentences, strict=True)]
    first, *others = sorted(range(len(sentences)), key=lambda at: -worth[at])
    chosen = [first]
    for at in others[:1]:
        is_short = len(sentences[first][1]) + len(sentences[at][1]) < SHORT_ANSWER_CHARS
        chosen += [at] if is_short and worth[at] > worth[first] - NEXT_SENTENCE else []
    quotes = [sentences[at] for at in sorted(chosen)]
    finish(" ".join(" ".join(text for _, text in quotes).split()), quotes, best)


def by_meaning() -> list[Fragment]:
    """Passages that keywords may have missed."""
    if not is_within(MAX_EMBEDDED_CHARS):
        print(
            f"Only keywords were searched for: the text is over {MAX_EMBEDDED_CHARS:,} characters."
        )
        return []
    try:
        return whole_if_short(SHORT_CHARS) or select_fragments(query, PASSAGES_RANKED, "embedding")
    except ValueError as error:
        add_gap("a search by meaning", str(error))
        return []


def needs_root() -> NoReturn:
    raise SystemExit(
        "This needs a root model, since no single passage answers it. Ask again with --root MODEL, "
        "as in: frlm ask QUESTION PATH... --root ollama:qwen3"
    )


def quote_row() -> None:
    """Returns unless the question has the code of one row. The models read tables badly."""
    codes = {
        code for code in re.findall(r"\w+(?:[-/]\w+)*", query.casefold()) if re.search(r"\d", code)
    }
    if not (codes and is_tables()):
        return
    matches, asked = [], stems(query)
    for row in rows():
        has_id = bool(stems(next(iter(row), "").replace("_", " ")) & asked)
        # A bare number is a code only in the first column, and after that column's name.
        cells = (cell.strip().casefold() for cell in row.values())
        if any(
            c in codes and ((has_id and not at) or re.search(r"[^\W\d]", c))
            for at, c in enumerate(cells)
        ):
            matches.append(row)
            if len(matches) > 1:
                return
    for row in matches:
        for line in grep("(?i)" + "|".join(map(re.escape, sorted(codes))), COMMON_LINES):
            if line.file == row.file and line.lines[0] == row.lines[0]:
                cite(line)
        answer_with("\n".join(f"{name}: {cell}" for name, cell in row.items() if cell.strip()))


def comes_from(answer: str, text: str) -> bool:
    """Whether it takes something from the text, and brings no name or number of its own."""
    added, given = words(answer) - words(query), words(text)
    named = added & words(" ".join(NAME_OR_NUMBER.findall(answer)))
    return bool(added & given or OFFERS_CHOICE.search(query)) and named <= given


def quote_if_plain(passages: list[Fragment]) -> None:
    """Returns unless one sentence stands out. The model gets one in seven of those wrong."""
    sentences = [(p, text.strip()) for p in passages for text in SENTENCE_END.split(p)]
    whole = [quote for quote in sentences if STANDS_ALONE.fullmatch(quote[1])]
    if not whole or (best := max(scores := scored_by(RELEVANCE, [t for _, t in whole]))) < PLAIN:
        return
    quote = whole[scores.index(best)]
    if parts := [text for p, text in sentences if text and (p, text) not in whole]:
        scores += scored_by(RELEVANCE, parts)
    if sum(score > best - PLAIN_LEAD for score in scores) == 1:
        headings = HEADINGS.match(quote[1])
        finish(" ".join(quote[1][headings.end() if headings else 0 :].split()), [quote], passages)


def read_best(passages: list[Fragment], *, sure: bool) -> NoReturn:
    # The best comes last, next to the question, and each paragraph takes one line.
    paragraphs = re.split(r"\n\s*\n", "\n\n".join(reversed(passages)))
    text = "\n".join(" ".join(paragraph.split()) for paragraph in paragraphs).strip()
    if sure or llm_query(CHECK.format(text=text, query=query), labels=["yes", "no"]) == "yes":
        if scored and not wants_every_match:
            quote_if_plain(passages)
        answer = llm_query(READ_BEST.format(text=text, query=query)).strip()
        answer = re.sub("[$€£¥]", lambda sign: sign[0] * (sign[0] in text), answer)
        if comes_from(answer, text) and not DECLINES.match(answer):
            finish(answer, quotes_for(answer, passages), passages)
    finish(None, [], passages)


def numbered(passages: list[Fragment]) -> str:
    return "\n\n".join(f"[P{n}] {p.file}\n{p.strip()}" for n, p in enumerate(passages, 1))


def answer_in(reply: str, passages: list[Fragment]) -> tuple[str, list[Quote]] | None:
    answer = MARK.sub("", reply).strip()
    if not answer or DECLINES.match(answer):
        return None
    marks = re.findall(r"P\d+", " ".join(MARK.findall(reply)))
    used = [passage for number, passage in enumerate(passages, 1) if f"P{number}" in marks]
    quotes = [quote for passage in used for quote in quotes_for(answer, [passage])]
    return answer, quotes or quotes_for(answer, passages)


def halves(passages: list[Fragment]) -> list[list[Fragment]]:
    return [passages[: len(passages) // 2], passages[len(passages) // 2 :]]


def read_all(passages: list[Fragment]) -> None:
    """Returns if they give no answer. What does not fit the model's window is read in halves."""
    try:
        reply = llm_query(READ_ALL.format(text=numbered(passages), query=query))
    except SubQueryError as error:
        if error.kind != "too_long" or len(passages) == 1:
            raise
        for half in halves(passages):
            read_all(half)
        return
    if said := answer_in(reply, passages):
        answer, quotes = said
        cited = len({passage.id for passage, _ in quotes})
        if cited >= PASSAGES // 2 and len(found) >= PASSAGES and not wants_every_match:
            found[:] = every_match()
            read_for_list()
        finish(answer, quotes, passages)


def list_from(groups: list[list[Fragment]]) -> list[tuple[str, list[Quote]]]:
    prompts = [READ_FOR_LIST.format(text=numbered(group), query=query) for group in groups]
    parts: list[tuple[str, list[Quote]]] = []
    for group, reply in zip(groups, llm_query_batched(prompts), strict=True):
        if not isinstance(reply, Failed):
            parts += filter(None, [answer_in(reply, group)])
        elif reply.kind in ("too_long", "cut_short") and len(group) > 1:
            reply.dismiss()
            parts += list_from(halves(group))
    return parts


def read_for_list() -> NoReturn:
    """The list's parts are joined as they are, since a model that merged them may drop some."""
    if not (chosen := whole_if_short(SHORT_FOR_LIST_CHARS)) or len(chosen) > PASSAGES_FOR_LIST:
        chosen = sorted(found[:PASSAGES_FOR_LIST], key=lambda p: (p.file, p.lines))
        leave_unread(found[PASSAGES_FOR_LIST:])
    parts = list_from([chosen[at : at + PASSAGES] for at in range(0, len(chosen), PASSAGES)])
    for _, quotes in parts:
        for passage, quote in quotes:
            cite(passage, quote)
    answer_with("\n".join(dict.fromkeys(answer for answer, _ in parts)) or None)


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


def is_within(most_chars: int) -> bool:
    return all(size <= most_chars for size in accumulate(map(len, files.values())))


def whole_if_short(most_chars: int) -> list[Fragment]:
    if not is_within(most_chars):
        return []
    return [part for part in chunks(PASSAGE_TOKENS) if part.strip()]


def best_matches() -> list[Fragment]:
    try:
        return select_fragments(query, PASSAGES) or whole_if_short(SHORT_CHARS)
    except TooLargeToIndex:
        return grepped()[:PASSAGES]


def every_match() -> list[Fragment]:
    """The best matches, and then the rest of what has a word of the topic."""
    matches = best_matches()
    try:
        matches += select_fragments(" ".join(topic), PASSAGES_COUNTED)
        # A search passes over a word that most passages have, if it is given a rarer one.
        for word in topic[:WORDS_SEARCHED_ALONE]:
            if len({p.id for p in matches}) < PASSAGES_COUNTED:
                matches += select_fragments(word, PASSAGES_COUNTED)
    except TooLargeToIndex:
        matches += grep("(?i)" + "|".join(sorted(stems(" ".join(topic)))), PASSAGES_COUNTED)
    return list({p.id: p for p in matches}.values())


topic = sorted(words(query) - ASKING - LISTING or words(query))
wants_count = bool(ASKS_FOR_COUNT.search(query))
wants_list = bool(ASKS_FOR_LIST.search(query)) and not wants_count
compares_rows = bool(COMPARES_ROWS.search(query))
wants_every_match = wants_list or wants_count
scored: list[tuple[float, Fragment]] = []
found = every_match() if wants_every_match else best_matches()
if wants_list:
    found = found or whole_if_short(SHORT_FOR_LIST_CHARS)
try:
    if found and not is_english():
        quote_best(found[:PASSAGES_RANKED_MULTILINGUAL])
    scored = ranked(found[:PASSAGES_RANKED]) if found else []
    if not found:  # a call still tells whether the workers have the tool
        scored_by(RELEVANCE, ["Any text."])
except SubQueryError as error:
    if not found:
        FINAL(None)
    if error.kind == "no_worker":
        if wants_list:
            read_for_list()
        read_all(found[:PASSAGES])
        finish(None, [], found[:PASSAGES])
    # The tools judge only short questions, and no validator can attest their scores.
    if error.kind in ("refused", "too_long", "unverified"):
        read_best(found[:PASSAGES_FOR_SMALL_MODEL], sure=False)
    raise
if ASKS_FOR_WORK.search(query):
    needs_root()
if ASKS_TO_EXTRACT.match(query) and not is_tables():
    raise SystemExit(
        "A search cannot do this. For a value from each file, add --program fields --schema "
        """'{"properties": {"total": {"type": "number"}}}'. For passages, add --program extract."""
    )
quote_row()
if is_tables() and (ASKS_TO_EXTRACT.match(query) or (wants_list and ASKS_FOR_ROWS.match(query))):
    raise SystemExit(
        "The embedded models cannot list these rows. To choose by value, name it as the table "
        'does: frlm ask "Which rows have COLUMN VALUE?" PATH... --program compute. To choose by '
        'meaning, state the condition: frlm ask "It is about a refund" PATH... --program filter. '
        "Or ask again with --root MODEL."
    )
if compares_rows and is_tables() and names_column():
    needs_root()
if names_a_stranger():
    finish(None, [], [])
if not scored or scored[0][0] < HOPELESS:
    if table_columns() and ASKS_FOR_JUDGEMENT.match(query):
        needs_root()
    seen = {str(passage) for _, passage in scored}
    if more := [passage for passage in by_meaning() if passage not in seen]:
        scored = sorted([*scored, *ranked(more)], key=lambda pair: -pair[0])
if not scored or (top := scored[0][0]) < HOPELESS:
    finish(None, [], [])
near = [passage for score, passage in scored if score > top - NEARLY_AS_GOOD]
read_best(near[:PASSAGES_FOR_SMALL_MODEL], sure=top >= SURE)
