"""The text that a model reads of an item, and sub-queries about many such texts."""

import json
from array import array
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar, Unpack

from frlm_protocol.calls import BYTES_PER_TOKEN, Failure
from frlm_protocol.sessions import Window
from frlm_worker.runtime.answers import answer_to
from frlm_worker.runtime.arguments import checked_items, checked_model, checked_number
from frlm_worker.runtime.jobs import Group, Options, Template
from frlm_worker.runtime.session import current
from frlm_worker.runtime.values import Failed, Fragment, checked_text, json_text

MAX_IN_FLIGHT = 50_000
MAX_IN_FLIGHT_CHARS = 2**27
# Of a window. Numbers and most languages take more tokens than English of the same size.
_TEXT_SHARE = 0.5

EMPTY = Failed("empty", "the item has no text")

T = TypeVar("T")
Text = str | Failed
Key = Callable[[Any], object] | None


def listed(items: Iterable[T], name: str = "items") -> Sequence[T]:
    """The items as a sequence. Rows that stream from a file are not loaded into a list."""
    checked_items(name, items)
    if hasattr(items, "columns") and hasattr(items, "to_dict"):  # a DataFrame yields its headings
        return list(items.to_dict("records"))
    return items if isinstance(items, Sequence) else list(items)


def text_of(item: Any, key: Key = None) -> Text:
    """What a model reads of an item: a `Fragment` if it has a place, which a gap can then name."""
    value = key(item) if key and not isinstance(item, Failed) else item
    if isinstance(value, Failed):
        return value
    text = _cells(value) if isinstance(value, Mapping) else _cell(value)
    if not text.strip():
        return EMPTY
    if isinstance(text, Fragment) or not (hasattr(item, "file") and hasattr(item, "lines")):
        return text
    return Fragment(text, "", item.file, item.lines, getattr(item, "page", None))


def quoted(text: str) -> str:
    """As a JSON string, so that in a prompt no item can pass for the start of another."""
    return json.dumps(text, ensure_ascii=False)


def record_schema(properties: dict[str, Any]) -> dict[str, Any]:
    """The JSON Schema of an object that must have all of these."""
    return {"type": "object", "properties": properties, "required": list(properties)}


def prose_columns(rows: Iterable[Mapping[str, str]]) -> list[str]:
    """Those whose cells in the first rows have four words or more, on average."""
    first = list(islice(rows, 200))
    words = Counter[str]()
    for row in first:
        words.update({name: len(cell.split()) for name, cell in row.items()})
    return [name for name in words if words[name] >= 4 * len(first)]


def _cells(row: Mapping[object, object]) -> str:
    shown = {name: _cell(cell).strip() for name, cell in row.items()}
    if len(shown) == 1:
        return shown.popitem()[1]
    return "\n".join(f"{name}: {cell}" for name, cell in shown.items() if cell)


def _cell(value: object) -> str:
    if isinstance(value, str):
        return value
    is_missing = value is None or type(value).__name__ in ("NAType", "NaTType")  # from pandas
    if is_missing or (isinstance(value, float) and value != value):
        return ""
    return json_text(value) if isinstance(value, Mapping | list | tuple) else str(value)


class Held:
    """The items' texts, held in less memory than fragments take. Those that failed are apart."""

    def __init__(self, texts: Iterable[Text]) -> None:
        self.texts: list[str] = []
        self.failed: dict[int, Failed] = {}  # by the item's number
        self._homes: list[tuple[str, int | None] | None] = []
        self._lines = array("q")
        homes: dict[object, Any] = {}
        for number, text in enumerate(texts):
            allow_time(1)
            if isinstance(text, Failed):
                self.failed[number] = text
                continue
            home = (text.file, text.page) if isinstance(text, Fragment) else None
            self.texts.append(str(text))
            self._homes.append(homes.setdefault(home, home))
            self._lines.extend(text.lines if isinstance(text, Fragment) else (0, 0))

    def all_placed(self) -> Iterator[str]:
        return map(self.placed, range(len(self.texts)))

    def paired(self, items: Iterable[T], labels: Iterator[Any]) -> Iterator[tuple[T, Any]]:
        """Each item with its failure, or else its label. `labels` has one for each of `texts`."""
        for number, item in enumerate(items):
            yield item, self.failed[number] if number in self.failed else next(labels)

    def placed(self, index: int) -> str:
        """That text, as a `Fragment` again if it was one."""
        if not (home := self._homes[index]):
            return self.texts[index]
        lines = self._lines[2 * index], self._lines[2 * index + 1]
        return Fragment(self.texts[index], "", home[0], lines, home[1])


def answers(
    prompt: str | None,
    texts: Iterable[Text | None],
    schema: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Iterator[Any]:
    """Each text's answer or `Failed`, in order, while those of later ones are under way.

    With no prompt, each text is its own. None gives None. A batch would not do: its `--quorum`
    would drop the slow answers of a sample.
    """
    template, dispatcher = Template(schema, None, **options), current().dispatcher
    waiting: deque[Group | Failed | None] = deque()
    chars = 0

    def first() -> Any:
        nonlocal chars
        if not isinstance(group := waiting.popleft(), Group):
            return group
        job, got = group.jobs[0], dispatcher.outcome(group)
        chars -= job.size_bytes
        if isinstance(got, Failure):
            return Failed(got.kind, got.message, partial(dispatcher.dismiss, job))
        return answer_to(job, got)

    for text in texts:
        if isinstance(text, str):
            job = template.job(text) if prompt is None else template.job(prompt, text)
            chars += job.size_bytes
            waiting.append(dispatcher.submit(job))
        else:
            waiting.append(text)
        while len(waiting) >= MAX_IN_FLIGHT or chars > MAX_IN_FLIGHT_CHARS:
            yield first()
    while waiting:
        yield first()


def room_bytes(model: str | None) -> int:
    """How much text a prompt for this model can safely hold."""
    tokens = current().channel.look_up(Window(checked_model(model))).tokens
    return int(tokens * BYTES_PER_TOKEN * _TEXT_SHARE)


def checked_share(name: str, value: object) -> float | None:
    if value is None:
        return None
    if not (share := checked_number(name, value, 1)):
        raise ValueError(f"{name} must be above 0 and at most 1, such as 0.95")
    return share


def checked_request(name: str, value: object) -> str:
    if not (text := checked_text(name, value)).strip():
        raise ValueError(f"{name} is empty; say what the model should look for")
    return text


def allow_time(results: int) -> None:
    """Work that takes the place of sub-queries adds to `--cell-timeout`, as their results would."""
    current().watchdog.results += results
