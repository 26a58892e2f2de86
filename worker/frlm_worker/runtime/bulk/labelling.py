"""`llm_label`, `llm_filter` and `llm_count`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import tee
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from frlm_worker.runtime.arguments import (
    checked_count,
    checked_items,
    checked_labels,
    checked_model,
)
from frlm_worker.runtime.bulk.asking import Asker
from frlm_worker.runtime.bulk.embedded import is_embedded
from frlm_worker.runtime.bulk.items import (
    EMPTY,
    Held,
    Key,
    checked_request,
    checked_share,
    listed,
    text_of,
)
from frlm_worker.runtime.bulk.results import Chosen, Label, Labels
from frlm_worker.runtime.session import current
from frlm_worker.runtime.values import Failed, checked_text

if TYPE_CHECKING:
    from frlm_worker.runtime.bulk.embedded.labelling import Labeller
    from frlm_worker.runtime.bulk.saving.cascade import Teacher

MIN_SAVING_ITEMS = 200  # fewer are all asked
FITS = "Does the text below fit this condition? Condition: {}"

T = TypeVar("T")
Choices = Iterable[str] | Mapping[str, str]
Each = Callable[[Any, Any], object] | None


class How(TypedDict, total=False):
    """How items are labelled. `fidelity`, `escalate` and `pack` default to the run's flags."""

    key: Key
    """Gives what the model reads of an item. By default that is all of it."""
    model: str | None
    """The name of the model that must answer."""
    examples: Iterable[tuple[Any, str | bool]] | Mapping[str, str | bool] | None
    """(item, label) pairs. Some are shown to the model, and a student learns from all."""
    fidelity: float | None
    """At least this share of the items get the model's own label, with 95% confidence."""
    escalate: str | None
    """The name of the model that takes the items of which the first is unsure."""
    pack: int | None
    """Up to so many short items share a call."""


def label(items: Iterable[T], instruction: str, labels: Choices, each: Each, how: How) -> Labels:
    task = Task(instruction, labels, how)
    found = Labels(task.definitions)
    for item, given in task.labelled(items):
        found.append(given)
        if each:
            each(item, given)
    found.figures = task.figures()
    return found


def keep(
    items: Iterable[T], condition: str, recall: float | None, each: Each, how: How
) -> Chosen[T]:
    condition = checked_request("the condition", condition)
    task = Task(FITS.format(condition), ["yes", "no"], how, condition)
    kept = Chosen[T]()
    for item, verdict in task.labelled(items, checked_share("recall", recall)):
        if verdict == "yes":
            kept.append(item)
        elif isinstance(verdict, Failed) and verdict is not EMPTY:
            kept.failed.append((item, verdict))
        if each:
            each(item, verdict)
    kept.figures = task.figures()
    return kept


def count(
    items: Iterable[object], instruction: str, labels: Choices, margin: float | None, how: How
) -> dict[str, dict[str, int]]:
    if how.get("fidelity") is not None:
        raise TypeError("llm_count takes margin=, not fidelity=")
    task = Task(instruction, labels, {**how, "fidelity": 1})
    margin = checked_share(
        "margin", current().opened.arguments.margin if margin is None else margin
    )
    held = Held(text_of(item, task.key) for item in listed(items))
    if held.texts and task.is_embedded():
        labeller = task.labeller(held)
        found: list[Any] = labeller.intervals(list(labeller.labels()))
    elif margin and len(held.texts) >= MIN_SAVING_ITEMS:
        from frlm_worker.runtime.bulk.saving.counting import within_margin

        teacher, random = task.teacher(held, {})
        found = within_margin(teacher, margin, random)
    else:
        given = task.asker.labels(held.all_placed())
        counts = Counter(each or "" for each in given)
        found = [(counts[n], counts[n], counts[n] + counts[""]) for n in task.definitions]
    unread = sum(failure is not EMPTY for failure in held.failed.values())
    return {
        name: {"count": estimate, "low": low, "high": high + unread}
        for name, (estimate, low, high) in zip(task.definitions, found, strict=True)
    }


class Task:
    """One way of labelling, with its arguments checked."""

    def __init__(self, instruction: str, labels: Choices, how: How, condition: str = "") -> None:
        if unknown := how.keys() - How.__annotations__.keys():
            known = ", ".join(How.__annotations__)
            raise TypeError(f"this function has no option {min(unknown)!r}; it has {known}")
        given: dict[str, Any] = {name: value for name, value in how.items() if value is not None}
        for name in ("fidelity", "escalate", "pack"):
            given.setdefault(name, getattr(current().opened.arguments, name))
        self.key = how.get("key")
        self.definitions = _definitions(labels)
        self._fidelity = checked_share("fidelity", given["fidelity"])
        self._pack = None if given["pack"] is None else checked_count("pack", given["pack"])
        self._examples = self._checked_examples(given.get("examples", ()))
        self._figures: dict[str, Any] = {}
        self._instruction = checked_request("the instruction", instruction)
        self._condition = condition or instruction
        self._model, self._escalate = map(checked_model, (given.get("model"), given["escalate"]))
        self.asker = Asker(
            self._instruction,
            self.definitions,
            self._examples,
            model=self._model,
            escalate=self._escalate,
            pack=self._pack,
        )

    def figures(self) -> dict[str, Any]:
        return self._figures | self.asker.figures()

    def labelled(self, items: Iterable[T], recall: float | None = None) -> Iterator[tuple[T, Any]]:
        items = listed(items)
        embedded = self.is_embedded()  # those models read every item, so no student is trained
        if not embedded and (recall or self._fidelity or 1) == 1:
            ahead, behind = tee(items)
            labels = self.asker.labels(text_of(item, self.key) for item in ahead)
            yield from zip(behind, labels, strict=True)
            return
        held = Held(text_of(item, self.key) for item in items)
        if embedded:
            labeller = self.labeller(held)
            self._figures = {} if self._escalate else labeller.figures
            labels = self.asker.escalated(held.all_placed(), labeller.labels())
        elif len(held.texts) < MIN_SAVING_ITEMS:
            self._figures = {"by_student": 0}
            labels = self.asker.labels(held.all_placed())
        else:
            labels = self._with_student(held, recall)
        yield from held.paired(items, labels)

    def is_embedded(self) -> bool:
        return is_embedded(self._model)

    def labeller(self, held: Held) -> "Labeller":
        from frlm_worker.runtime.bulk.embedded.labelling import Labeller

        # Examples in its prompt do nothing for so small a model.
        chat = Asker(
            self._instruction, self.definitions, (), model=self._model, escalate=None, pack=None
        )
        is_final = not self._escalate
        return Labeller(
            held, self.definitions, self._examples, self._condition, chat.labels, is_final=is_final
        )

    def _with_student(self, held: Held, recall: float | None) -> Iterator[Label | Failed]:
        from frlm_worker.runtime.bulk.saving import cascade

        said: dict[int, Label | Failed] = {}
        teacher, random = self.teacher(held, said)
        if recall:
            outcome = cascade.with_recall(teacher, recall, random)
        else:
            outcome = cascade.with_fidelity(teacher, self._fidelity or 1, random)
        names = list(self.definitions)
        recalls = zip(names, outcome.recalls, strict=True)
        self._figures = {
            "by_student": len(held.texts) - len(said),
            "estimated_recall": {name: share and round(share, 3) for name, share in recalls},
        }
        guess = cache(lambda label, confidence: Label(names[label], "student", confidence))
        confidences = outcome.confidences.round(2).clip(max=0.99)  # a guess is never certain
        guesses = zip(outcome.guesses.tolist(), confidences.tolist(), strict=True)
        return (said[at] if at in said else guess(*each) for at, each in enumerate(guesses))

    def teacher(self, held: Held, said: dict[int, Any]) -> tuple["Teacher", Any]:
        """A teacher and a seeded generator. Each label that the model gives is put in `said`."""
        if (self._pack or 1) > 1:
            raise ValueError(
                "pack cannot go with fidelity, recall or margin, which rest on the label that "
                "the model gives to an item alone"
            )
        import numpy as np

        from frlm_worker.runtime.bulk.saving.cascade import FAILED, Teacher

        numbers = {name: number for number, name in enumerate(self.definitions)}

        def ask(rows: Any) -> Any:
            labels = list(self.asker.labels(map(held.placed, rows.tolist())))
            said.update(zip(rows.tolist(), labels, strict=True))
            return np.array([numbers[str(each)] if each else FAILED for each in labels])

        examples = [(text, numbers[name]) for text, name in self._examples]
        random = np.random.default_rng(current().opened.seed)
        return Teacher(held.texts, ask, len(numbers), examples), random

    def _checked_examples(self, given: Any) -> list[tuple[str, str]]:
        spellings = {name.casefold(): name for name in self.definitions}
        pairs: Any = (
            given.items() if isinstance(given, Mapping) else checked_items("examples", given)
        )
        examples = []
        for pair in pairs:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError("each of examples must be an (item, label) pair")
            item, name = pair
            name = ("yes" if name else "no") if isinstance(name, bool) else str(name).strip()
            if name.casefold() not in spellings:
                raise ValueError(f"an example has the label {name[:80]!r}, which is not in labels")
            if text := text_of(item, None if isinstance(item, str) else self.key):
                name = name if name in self.definitions else spellings[name.casefold()]
                examples.append((str(text), name))
        return examples


def _definitions(labels: Choices) -> dict[str, str]:
    if isinstance(labels, Mapping):
        names = checked_labels(list(labels)) or ()
        meanings = (checked_text("a definition", means or "") for means in labels.values())
        return dict(zip(names, meanings, strict=True))
    return dict.fromkeys(checked_labels(checked_items("labels", labels)) or (), "")
