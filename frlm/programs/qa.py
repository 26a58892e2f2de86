"""Answers a question from the passage that best settles it, and cites the lines that say so.

The answer is None when none of the passages that a search finds gives one.
"""

import re

from frlm.env import (
    FINAL,
    Failed,
    SubQueryError,
    cite,
    llm_query_batched,
    query,
    select_fragments,
)

# These keep the embedded model to a few seconds. A faster model can afford many more.
PASSAGES = 4
PASSAGES_AT_ONCE = 2
MAX_QUOTES = 3

# Small models do best when the question comes after the text.
READ = """Text:
{text}

Question: {query}

Answer in one short sentence, using only the text. \
If the text does not give the answer, reply "unanswerable"."""

SUPPORTS = """Text:
{text}

Question: {query}
Answer: {answer}

Does the text support this answer?"""

STATES = """Text:
{text}

Question: {query}

Does the text state the answer to the question?"""

# A sentence ends at a stop, at a blank line, or before a line that opens a record or a list item.
SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=\u3002)|\n\s*\n|\n(?=[\d\[{]|[-*] )")
# Chinese, Japanese and Korean are compared a character at a time.
WORD = re.compile(r"[\u3040-\ud7a3]|[^\W\u3040-\ud7a3]+")

failures: list[Failed] = []


def ask(prompts: list[str], labels: list[str] | None = None) -> list[str | None]:
    """The replies, with None for each call that failed."""
    results = llm_query_batched(prompts, labels=labels)
    failures.extend(result for result in results if isinstance(result, Failed))
    return [None if isinstance(result, Failed) else result.strip() for result in results]


def words(text: str) -> set[str]:
    return set(WORD.findall(text.lower()))


def quotes_for(answer: str, passage: str) -> list[str]:
    """The few sentences that between them hold most of the answer, in the passage's order."""
    sentences = [sentence for sentence in SENTENCE_END.split(passage) if sentence.strip()]
    asked, wanted = words(query), words(answer) | words(query)

    def worth(sentence: str) -> int:
        # Long words say more than short ones, and what the answer adds says most.
        return sum(len(word) * (1 if word in asked else 3) for word in words(sentence) & wanted)

    quotes = [max(sentences, key=worth)]
    enough = worth(quotes[0]) / 4
    while len(quotes) < MAX_QUOTES:
        wanted -= words(quotes[-1])
        best = max(sentences, key=worth)
        if worth(best) <= enough:
            break
        quotes.append(best)
    return sorted(quotes, key=passage.index)


def holds(answer: str, quotes: list[str]) -> bool:
    """Whether the quotes bear the answer out. One that brings words of its own is checked twice."""
    text = "\n".join(quotes)
    own = words(answer) - words(f"{query} {text}") - {"a", "an", "the", "is", "are", "was", "were"}
    checks = [SUPPORTS, STATES] if own else [SUPPORTS]
    prompts = [check.format(text=text, query=query, answer=answer) for check in checks]
    return all(reply == "yes" for reply in ask(prompts, labels=["yes", "no"]))


passages = select_fragments(query, PASSAGES)
for start in range(0, len(passages), PASSAGES_AT_ONCE):
    some = passages[start : start + PASSAGES_AT_ONCE]
    replies = ask([READ.format(text=passage.strip(), query=query) for passage in some])
    for passage, reply in zip(some, replies, strict=True):
        if reply and "unanswerable" not in reply.lower():
            quotes = quotes_for(reply, passage)
            if holds(reply, quotes):
                for quote in quotes:
                    cite(passage, quote)
                FINAL(reply)

if failures:
    # The answer may lie in what could not be read.
    raise SubQueryError(failures[0].kind, failures[0].message)
FINAL(None)
