"""Works out the answer to a question about a table or a set of files: counts, sums, lists of rows.

It reads English, and answers only if it can account for every word of the question. So it never
gives the figure for a simpler question than the one that was asked.
"""

import operator
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from statistics import mean, median
from typing import Any, NoReturn

from frlm.env import FINAL, Row, arguments, emit, files, llm_count, query, rows, table_columns

MAX_VALUES = 10_000  # of a column whose cells are looked for in the question
MAX_VALUE_WORDS = 6
MAX_LISTED = 50
MARGIN = 0.03  # of a count that a model makes, so that it need not read every row

FILLER = set(
    "a an the is are was were be been there do does did has have had what whats which who how many "  # noqa: SIM905
    "much of in on for from to at by with it its this that these those all we i my our me you us "
    "please tell show give list count number table file sheet spreadsheet data dataset csv column "
    "value contain hold altogether overall across marked labelled labeled as where whose s name "
    "appear occur get got".split()
)
FILLER_UNLESS_A_VALUE = {"find", "any", "still", "currently", "now"}
ROWS = {"row", "record", "entry", "line", "item"}
ROWS_OF_PROSE = {"message", "ticket", "review", "comment", "response", "post"}
FILES = {"file", "document"}
SUMS: dict[str, Callable[[list[Decimal]], Decimal]] = {
    "average|mean": mean,
    "median": median,
    "total|sum": lambda numbers: sum(numbers, Decimal()),
}
HIGHEST = "highest|largest|biggest|greatest|maximum|max|most|top"
LOWEST = "lowest|smallest|minimum|min|least|fewest"
COMPARISONS = {
    "at least": operator.ge,
    "at most": operator.le,
    "over|above|more than|greater than|higher than": operator.gt,
    "under|below|less than|lower than": operator.lt,
}
MONTHS = "january february march april may june july august september october november december"
PERIODS = {
    "in|on|during": operator.eq,
    "before": operator.lt,
    "after": operator.gt,
    "since": operator.ge,
}
VERB = "is|are|was|were|has|have|had"
MENTIONS = r"(?:mention(?:s|ing)?|contain(?:s|ing)?|include) (?:the (?:word|phrase) |an? |the )?"
TOPIC = re.compile(rf"(?i)\b(?:({MENTIONS})|(?:(?:talk|ask|complain)s? )?about |concern )(.+?)\W*$")
NUMBER = re.compile(r"(?i)(-?)(?:[$€£¥] ?)?(-?[\d.,' ]*\d) ?[$€£¥%]?")


def decline(why: str) -> NoReturn:
    raise SystemExit(
        f"This needs a root model, since {why}. Ask again with --root MODEL, as in: "
        "frlm ask QUESTION PATH... --root ollama:qwen3"
    )


def plain(text: str) -> str:
    """Its words in lower case and in the singular, each with a space on both sides."""
    text = re.sub(r"n['\u2019]t\b", " not", text.casefold())
    words = re.findall(r"(?<!\w)-?\d+(?:[.,]\d+)*(?!\w)|[^\W_]+|[<>%+≠≤≥]|!=", text)
    return f" {' '.join(map(singular, words))} "


def singular(word: str) -> str:
    if word in FILLER or word.endswith(("ss", "us")):
        return word
    return re.sub(r"(?<=...)s$", "", re.sub(r"(?<=..)ies$", "y", word))


def take(pattern: str) -> re.Match[str] | None:
    """Takes those words out of what is left of the question."""
    global rest
    if found := re.search(rf" (?:{pattern})(?= )", rest):
        rest = f"{rest[: found.start()]} ~{rest[found.end() :]}"
    return found


def check_understood(nouns: Iterable[str]) -> None:
    known = {"~", *FILLER, *FILLER_UNLESS_A_VALUE, *nouns}
    if unknown := [word for word in rest.split() if word not in known]:
        decline(f"{' '.join(unknown)!r} names no column or value, and nothing that is computed")


def numbers(column: str, among: Sequence[Row]) -> list[tuple[Decimal, Row]]:
    """Empty cells are left out. The column's cells tell whether a comma marks the decimals."""
    cells = [NUMBER.fullmatch(cell) for row in table if (cell := row.get(column, "").strip())]
    written = [found[2] for found in cells if found]
    for point, mark in ((".", ","), (",", ".")):
        form = rf"-?(\d{{1,3}}([{mark}' ]\d{{3}})+|\d*)([{point}]\d+)?"
        if all(cells) and all(re.fullmatch(form, each) for each in written):
            found = ((NUMBER.fullmatch(row.get(column, "").strip()), row) for row in among)
            return [(Decimal(m[1] + digits(m[2], point)), row) for m, row in found if m]
    decline(f"the column {column!r} holds something other than numbers")


def digits(written: str, point: str) -> str:
    return re.sub(rf"[^\d{point}-]", "", written).replace(",", ".")


def shown(number: Decimal | int) -> str:
    number = Decimal(number)
    return f"{(round(number, 4) if abs(number) >= 1 else Decimal(f'{number:.4g}')).normalize():,f}"


def listing(items: Sequence[str]) -> str:
    more = f"\n… and {len(items) - MAX_LISTED:,} more" * (len(items) > MAX_LISTED)
    return "\n".join(items[:MAX_LISTED]) + more


def check_one_thing(words: str, joiners: str) -> None:
    """Words that follow the thing to look for may be a further condition, unless all are quoted."""
    more = rf"(?i)(?<!\S)({joiners}|{VERB}|before|after|since) |,"
    if re.search(more, words) and not re.fullmatch('["\'“][^"”]+', words):
        decline(f"{words!r} is more than one thing to look for")


def mentioning(words: str) -> re.Pattern[str]:
    check_one_thing(words, "and|or|but|not?|in|by|per|from|for|with|on|at|last|this")
    wanted = map(singular, words.strip("\"'“”").casefold().split())
    spelt = (re.sub("y$", "(?:y|ie)", re.escape(word)) + "(?:e?s)?" for word in wanted)
    return re.compile(r"(?i)(?<!\w)" + r"\s+".join(spelt) + r"(?!\w)")


def estimate(texts: Iterable[str], subject: str, noun: str) -> NoReturn:
    check_one_thing(subject, "but|per")
    labels, texts = {"yes": f"it is about {subject}", "no": ""}, list(texts)
    count = llm_count(texts, f"Is this about {subject}?", labels, margin=MARGIN)["yes"]
    if count["high"] - count["low"] >= len(texts) > 0:
        decline(f"the model cannot tell which {noun} are about {subject}")
    FINAL("About {count:,} {} are about {} ({low:,} to {high:,}).".format(noun, subject, **count))


def answer_about_files() -> NoReturn:
    check_understood({*FILES, "folder"})
    names = list(files)
    if topic and not topic[1]:
        estimate(files.values(), topic[2], "files")
    if topic:
        pattern = mentioning(topic[2])
        names = [name for name in names if pattern.search(files[name])]
        FINAL(
            f"{len(names):,} of {len(files):,} files have {topic[2]!r}.\n{listing(names)}".strip()
        )
    FINAL(f"There are {len(names):,} files.\n{listing(names)}")


def take_periods(kept: list[Row]) -> tuple[list[Row], list[str]]:
    """As in "opened in March 2025". Only dates in ISO form can be read one way alone."""
    said, months = [], MONTHS.split()
    period = rf"(?:({'|'.join(months)})(?: (\d{{4}}))?|(\d{{4}})(?: (\d\d))?(?: (\d\d))?)"
    dated = [key for key, column in longest_first if is_dates(column)]
    for key in dated:
        name = f"(?:{re.escape(key)} )?" if len(dated) == 1 else f"{re.escape(key)} "
        for words, compare in PERIODS.items():
            if not (found := take(f"{name}({words}) {period}")):
                continue
            cells = [(cell, row) for row in kept if (cell := row.get(columns[key], "").strip())]
            wanted = "-".join(filter(None, found.groups()[3:]))
            if found[2]:
                years = {row.get(columns[key], "").strip()[:4] for row in table} - {""}
                if not found[3] and len(years) > 1:
                    decline(f"it does not say which year's {found[2].title()}")
                wanted = f"{found[3] or years.pop()}-{months.index(found[2]) + 1:02}"
            kept = [row for cell, row in cells if compare(cell[: len(wanted)], wanted)]
            said.append(f"{columns[key]} is {found[1]} {wanted}")
    return kept, said


def take_conditions(among: Sequence[Row], nouns: set[str]) -> tuple[list[Row], list[str]]:
    """The rows that meet the question's comparisons and have the values that it names."""
    kept, said = take_periods(list(among))
    for words, compare in COMPARISONS.items():
        bound = rf"({words}) (-?\d+(?:,\d{{3}})*(?:\.\d+)?)"
        for key, column in longest_first:
            name = re.escape(key)
            if found := take(f"{name}(?: is| of)? {bound}") or take(f"{bound} {name}"):
                limit = Decimal(found[2].replace(",", ""))
                kept = [row for number, row in numbers(column, kept) if compare(number, limit)]
                said.append(f"{column} is {found[1]} {found[2]}")
    homes = defaultdict[str, list[str]](list)
    for column in columns.values():
        if len(cells := {row.get(column, "") for row in table}) <= MAX_VALUES:
            for value in {plain(cell) for cell in cells}:
                if value in rest and 0 < len(value.split()) <= MAX_VALUE_WORDS:
                    homes[value.strip()].append(column)
    used = set()
    for value in sorted(homes, key=lambda value: (-len(value), value)):
        spelt = re.escape(value)
        beside = (
            (column, found)
            for key, column in longest_first
            if column in homes[value]
            if (found := take(f"{re.escape(key)}(?: is| of)?( not| !=)? {spelt}"))
        )
        column, found = next(beside, ("", None))
        if not column:
            # A bare number, or a word that any question has, needs its column's name before it.
            if value in {*FILLER, "no"} or (value[-1].isdigit() and " " not in value):
                continue
            # "Are closed" and "closed tickets" name a value, even beside a column of that name.
            noun = "|".join(map(re.escape, nouns))
            describes = rf" (?:{VERB}|not) {spelt} $| {spelt} (?:{noun}) "
            if value in columns and not re.search(describes, rest):
                continue
            if not (found := take(f"(not (?:from |in )?)?{spelt}")):
                continue
            named = [each for each in homes[value] if plain(each) in rest]
            column, *others = named or homes[value]
            if others:
                decline(f"{value!r} is in the columns {column!r} and {others[0]!r}")
            take(f"(?<=~ ){re.escape(plain(column).strip())}")
        if column in used:
            decline(f"it names two values of {column!r}")
        used.add(column)
        is_wanted = not (found and found[1])
        if is_wanted and " still " in rest:  # "In progress" may be as open as "Open"
            cells = {row.get(column, "").strip() for row in kept}
            if unlike := sorted(cell for cell in cells if plain(cell).strip() not in ("", value)):
                print(f"Not included: rows where {column} is {' or '.join(unlike[:MAX_LISTED])}.")
        kept = [row for row in kept if (plain(row.get(column, "")).strip() == value) == is_wanted]
        spelling = next(r[column] for r in table if plain(r.get(column, "")).strip() == value)
        said.append(f"{column} is {'' if is_wanted else 'not '}{spelling.strip()}")
    return kept, said


def answer_share(nouns: set[str]) -> NoReturn:
    """In "What share of A are B?", the whole is A."""
    global rest
    verb = re.search(rf" of .*?(?= (?:{VERB}) )", rest)
    rest, tail = (rest[: verb.end()] + " ", rest[verb.end() :]) if verb else ("", rest)
    if re.search(" (that|which|who|where|whose) ", rest):
        decline("it is unclear what it asks for a share of")
    whole, of = take_conditions(table, nouns)
    check_understood(nouns)
    rest = tail
    part, said = take_conditions(whole, nouns)
    check_understood(nouns)
    if topic or not (said and whole) or (len(said) > 1 and not verb):
        decline("it is unclear what it asks for a share of")
    share = shown(round(Decimal(100 * len(part)) / len(whole), 1))
    among = f" where {' and '.join(of)}" if of else ""
    figures = f"{len(part):,} of {len(whole):,}{among}, or {share}%"
    FINAL(f"The rows where {' and '.join(said)} are {figures}.")


def list_rows(kept: list[Row], where: str) -> NoReturn:
    for row in kept:
        emit(row)
    lines = [" | ".join(" ".join(row.get(c, "").split()) for c in columns.values()) for row in kept]
    header = f"\n{' | '.join(columns.values())}\n" if kept else ""
    more = "; --out FILE writes them all" * (len(kept) > MAX_LISTED)
    FINAL(f"The rows{where} are {len(kept):,} of {len(table):,}.{header}{listing(lines)}{more}")


def answer_about_table() -> NoReturn:
    nouns = {*ROWS, *(word for name in tables for word in plain(name.split("/")[-1]).split())}
    nouns |= {found[1] for key in columns if (found := re.fullmatch("(.+) (id|no|number)", key))}
    is_list = not re.search(
        " (how many|number of|count|share|percent\\w*|proportion|fraction) ", rest
    )
    nouns |= ROWS_OF_PROSE if prose or is_list else set()
    if re.search(" (column|field|heading|header) ", rest) and not any(
        f" {key} " in rest for key in columns
    ):
        check_understood({*nouns, "field", "heading", "header", "and", "called"})
        names = ", ".join(columns.values())
        FINAL(f"There are {len(table):,} rows, and {len(columns):,} columns: {names}.")
    if take("(?:share|percent|percentage|proportion|fraction)(?= (?:of|is|are) )"):
        answer_share(nouns)
    kept, said = take_conditions(table, nouns)
    if topic and topic[1]:
        pattern = mentioning(topic[2])
        # A name that the prose never has may be in another column.
        is_in_prose = arguments["column"] or any(pattern.search(text_of(row)) for row in table)
        texts = (text_of(row) if is_in_prose else " ".join(row.values()) for row in kept)
        kept = [row for row, text in zip(kept, texts, strict=True) if pattern.search(text)]
        said.append(f"the text has {topic[2]!r}")
    where = f" where {' and '.join(said)}" if said else ""
    is_count = bool(re.search(" how (many|big|large|long) | number of |^ count ", rest))
    take("in total|total(?= number of)|(?<=how )(?:big|large|long)")
    keys = "|".join(re.escape(key) for key, _ in longest_first)
    counts_column = re.search(f" (?:how many|number of|count)(?: of| the|(?: ~))* ({keys}) ", rest)
    by = take(f"(?:per|by|(?:for |in |of )?each) ({keys})")
    # "Which customers…" asks for that column, and "Which tickets have a refund?" does not.
    asked_for = re.match(f"(?: (?:~|find|any|{'|'.join(sorted(FILLER))}))* ({keys}) ", rest)
    named = []
    while found := take(keys):
        named.append(columns[found[0].strip()])
    how = next(((m[0].strip(), f) for words, f in SUMS.items() if (m := take(words))), None)
    end = take(f"({HIGHEST}|{LOWEST})( common| frequent| often| popular)?")
    is_distinct = take("different|distinct|unique")
    check_understood(nouns)
    if is_count and named and not (is_distinct or how or end) and is_text(named[0]):
        named.pop(0)  # "messages" are the rows of a table with a column of them
    if topic and not topic[1]:
        if not is_count or named or by or how or end:
            decline("only a plain count can be made of what rows are about")
        estimate(map(text_of, kept), topic[2], f"rows{where}")
    group = columns[by[1]] if by else None
    if end and not group and (len(named) == 2 or (named and (end[2] or is_label(named[0])))):
        group = named.pop(0)
    if len(named) > 1 or (how and not named) or (end and not (named or group)):
        decline("it is unclear which column to compute")
    if end and not (named or end[2] or is_count or nouns & {*rest.split()}):
        decline(f"the values of {group!r} have no order")
    if is_count and named and not (counts_column or is_distinct or how or end):
        decline(f"it does not say which values of {named[0]!r} to count")
    is_figure = how or end or is_count or group
    # "Which meals contain nuts?" is not about that word, and a word that no row has may be an idea.
    if topic and not is_figure and not (kept and re.search("(?i)mention|word|phrase", topic[1])):
        decline(f"it may not mean the very words {topic[2]!r}")
    is_amount = named and not is_label(named[0]) and re.match(" (whats|what (is|was|s)) ", rest)
    if not is_figure and len(kept) > 1 and (is_amount or " how much " in rest):
        decline("it asks for one figure of several rows; ask for a total or an average")
    if not (is_figure or named):
        if is_list and said and not is_distinct:
            list_rows(kept, where)
        decline("it asks for no figure, and names no value that rows have")

    def figure(some: Sequence[Row]) -> Decimal | int | None:
        if not named:
            return len(some)
        if is_distinct or not (how or end):
            return len({row.get(named[0], "").strip().casefold() for row in some} - {""})
        values = [number for number, _ in numbers(named[0], some)]
        return (how[1] if how else best)(values) if values else None

    best: Any = min if end and re.fullmatch(LOWEST, end[1]) else max
    if named and not (how or end or is_distinct):
        if group or (is_count and not is_label(named[0])):
            decline(f"it does not say whether to add up {named[0]!r}; ask for its total or average")
        if not is_count:
            is_other_kind = rest.startswith(" who ") and (
                is_dates(named[0]) or not is_label(named[0])
            )
            if not asked_for or is_other_kind:
                decline(f"it does not say which values of {named[0]!r} to look for")
            found_values = Counter(row.get(named[0], "").strip() for row in kept)
            FINAL(f"{named[0]}{where}:\n{listing([v for v in found_values if v]) or 'none'}")
    if end and end[1] in ("most", "least", "fewest", "top") and group and named and not how:
        how = "total", SUMS["total|sum"]
    kind = how[0] if how else end[1] if end and not is_distinct else "number of different"
    what = f"{kind} {named[0]}" if named else "number of rows"
    if not group:
        value = figure(kept)
        if end and not (how or is_distinct) and re.match(" (which|who|whose) ", rest):
            holders = (row for number, row in numbers(named[0], kept) if number == value)
            lines = [", ".join(f"{k}: {v}" for k, v in row.items() if v.strip()) for row in holders]
            FINAL(f"The {what}{where} is in:\n{listing(lines) or 'none'}")
        FINAL(f"The {what}{where} is {shown(value)}." if value is not None else f"No row{where}.")
    groups, spellings = defaultdict[str, list[Row]](list), dict[str, str]()
    wanted = set(map(id, kept))
    for row in table if end and best is min else kept:  # the fewest may be none
        cell = row.get(group, "").strip() or "(empty)"
        groups[spellings.setdefault(cell.casefold(), cell)] += [row] * (id(row) in wanted)
    figures = {name: each for name, some in groups.items() if (each := figure(some)) is not None}
    ranked = sorted(figures, key=lambda name: -figures[name])
    if end and figures and not by:
        extreme = best(figures.values())
        ranked = [name for name in ranked if figures[name] == extreme]
    lines = [f"{name}: {shown(figures[name])}" for name in ranked]
    FINAL(f"The {what}{where}, by {group}:\n{listing(lines) or 'none'}")


def is_label(column: str) -> bool:
    return not all(NUMBER.fullmatch(c) for row in table if (c := row.get(column, "").strip()))


def is_dates(column: str) -> bool:
    cells = (cell for row in table if (cell := row.get(column, "").strip()))
    is_iso = re.compile(r"\d{4}-\d\d-\d\d(?!\d)").match
    return bool(is_iso(next(cells, ""))) and all(map(is_iso, cells))


def is_text(column: str) -> bool:
    return sum(len(row.get(column, "").split()) for row in table) > 4 * len(table)


def text_of(row: Row) -> str:
    """`--column`, or else the columns of prose, or else all."""
    return " ".join(row.get(column, "") for column in prose or row)


topic = TOPIC.search(query)
rest = plain(query[: topic.start()] if topic else query)
take("(?:can|could) you")
tables = table_columns()
if not tables or re.match(
    r" (how many|which|what|list|count)( the| of the)? (file|document) ", rest
):
    answer_about_files()
if len({frozenset(names) for names in tables.values()}) > 1 or len(tables) < len(files):
    decline("the files are tables of different kinds, and none was singled out")
table = rows()
columns = {plain(name).strip(): name for name in next(iter(tables.values())) if plain(name).strip()}
# So that "unit price" is not taken for the column "price".
longest_first = sorted(columns.items(), key=lambda pair: -len(pair[0]))
prose = [arguments["column"]] if arguments["column"] else list(filter(is_text, columns.values()))
answer_about_table()
