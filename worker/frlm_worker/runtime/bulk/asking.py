"""Gets a model's label for each text: singly or packed, and from a stronger model if in doubt."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from frlm_worker.runtime.bulk.items import Text, answers, quoted, record_schema, room_bytes
from frlm_worker.runtime.bulk.results import Label
from frlm_worker.runtime.session import current
from frlm_worker.runtime.values import Failed, size_bytes

MIN_CONFIDENCE = 0.8  # below which an item is escalated
MAX_WORKED_EXAMPLES = 24
MAX_EXAMPLE_CHARS = 400
MAX_PACKED_BYTES = 1000  # of one item
PACKED_CHECKS = 100  # at most, of each wave, are also asked singly
_CHECK_EVERY = 10
_WAVE = 20_000
_PACKED = (
    "Below are {} numbered items. Judge each one alone, and give its label under its number, "
    "in order."
)


class Asker:
    def __init__(
        self,
        instruction: str,
        definitions: Mapping[str, str],
        examples: Sequence[tuple[str, str]],
        *,
        model: str | None,
        escalate: str | None,
        pack: int | None,
    ) -> None:
        self._names = list(definitions)
        self._model, self._escalate, self._pack = model, escalate, pack or 1
        # All items share the prompt, which comes first, so a model's cache reads it only once.
        defined = (f"{name}: {means}" for name, means in definitions.items() if means)
        self._prompt = "\n".join([instruction, *defined]) + _worked(examples, model)
        self._escalated = self._packed = self._checked = self._agreed = 0

    def figures(self) -> dict[str, Any]:
        figures: dict[str, Any] = {"escalated": self._escalated} if self._escalate else {}
        if self._pack > 1:
            agreement = round(self._agreed / self._checked, 4) if self._checked else None
            figures |= {"packed": self._packed, "pack_checks": self._checked}
            figures["pack_agreement"] = agreement
        return figures

    def labels(self, texts: Iterable[Text]) -> Iterator[Label | Failed]:
        if not self._escalate and self._pack == 1:
            yield from self._singly(texts, self._model)
            return
        remaining = iter(texts)
        while wave := list(islice(remaining, _WAVE)):
            first = self._in_packs(wave) if self._pack > 1 else [*self._singly(wave, self._model)]
            yield from self._with_escalation(wave, first) if self._escalate else first

    def escalated(self, texts: Iterable[Text], first: Iterator[Any]) -> Iterator[Label | Failed]:
        """Labels that came from elsewhere, with the doubtful ones replaced."""
        remaining = iter(texts)
        while self._escalate and (wave := list(islice(remaining, _WAVE))):
            yield from self._with_escalation(wave, list(islice(first, len(wave))))
        yield from first

    def _singly(
        self, texts: Iterable[Text | None], model: str | None, by: str = "model", step: int = 1
    ) -> Iterator[Any]:
        for answer in answers(self._prompt, texts, labels=self._names[::step], model=model):
            if isinstance(answer, str):
                confidence = getattr(answer, "_confidence", None)
                yield Label(answer, by, confidence and round(confidence, 4), answer)
            else:
                yield answer

    def _with_escalation(self, texts: list[Text], first: list[Any]) -> list[Any]:
        """A model that gives no confidence is unsure if the labels' order changes its answer."""
        unscored = [
            text if isinstance(label, Label) and label.confidence is None else None
            for text, label in zip(texts, first, strict=True)
        ]
        doubtful: list[Text | None] = []
        seconds = self._singly(unscored, self._model, step=-1)
        for text, label, second in zip(texts, first, seconds, strict=True):
            for failure in (label, second):
                if isinstance(failure, Failed) and isinstance(text, str):
                    failure.dismiss()
            if isinstance(label, Failed) or second is not None:
                is_sure = bool(label) and label == second
            else:
                is_sure = label.confidence >= MIN_CONFIDENCE
            doubtful.append(None if is_sure else text)
        self._escalated += sum(isinstance(text, str) for text in doubtful)
        stronger = self._singly(doubtful, self._escalate, str(self._escalate))
        return [old if new is None else new for old, new in zip(first, stronger, strict=True)]

    def _in_packs(self, texts: list[Text]) -> list[Any]:
        labels: dict[int, Label] = {}
        packs = self._packs(texts)
        for size in sorted({len(pack) for pack in packs} - {1}):
            alike = [pack for pack in packs if len(pack) == size]
            numbers = [str(number) for number in range(1, size + 1)]
            schema = record_schema({number: {"enum": self._names} for number in numbers})
            schema["additionalProperties"] = False
            shown = (
                "\n".join(f"{n}. {quoted(str(texts[at]))}" for n, at in enumerate(pack, 1))
                for pack in alike
            )
            prompt = f"{self._prompt}\n\n{_PACKED.format(size)}"
            replies = answers(prompt, shown, schema, model=self._model)
            for pack, reply in zip(alike, replies, strict=True):
                if isinstance(reply, Failed):
                    reply.dismiss()
                elif list(reply) == numbers:
                    for at, name in zip(pack, reply.values(), strict=True):
                        labels[at] = Label(name, "model", None, reply)
        self._packed += len(labels)
        count = min(PACKED_CHECKS, -(-len(labels) // _CHECK_EVERY))
        checked = set(random.Random(current().opened.seed).sample(sorted(labels), count))
        alone = [None if at in labels and at not in checked else t for at, t in enumerate(texts)]
        found = list(self._singly(alone, self._model))
        for at, label in labels.items():
            if found[at]:
                self._checked += 1
                self._agreed += found[at] == label
                continue
            if isinstance(found[at], Failed):
                found[at].dismiss()
            found[at] = label
        return found

    def _packs(self, texts: list[Text]) -> list[list[int]]:
        # The schema repeats the labels for each item.
        room, each = room_bytes(self._model) - size_bytes(self._prompt), len(str(self._names)) + 30
        packs: list[list[int]] = [[]]
        used = 0
        for at, text in enumerate(texts):
            if isinstance(text, str) and (size := size_bytes(text)) <= MAX_PACKED_BYTES:
                if len(packs[-1]) == self._pack or used + size + each > room:
                    packs.append([])
                    used = 0
                packs[-1].append(at)
                used += size + each
        return [pack for pack in packs if pack]


def _worked(examples: Sequence[tuple[str, str]], model: str | None) -> str:
    """The first example of each label, then the second of each, and so on while they fit."""
    if not examples:
        return ""
    turns: dict[str, int] = {}
    ranked = []
    for text, label in examples:
        turns[label] = turns.get(label, 0) + 1
        shown = quoted(text[:MAX_EXAMPLE_CHARS])
        ranked.append((turns[label], f"\n{shown}: {label}"))
    room, lines = room_bytes(model) // 2, ""
    for _, line in sorted(ranked, key=lambda pair: pair[0])[:MAX_WORKED_EXAMPLES]:
        if size_bytes(lines + line) <= room:
            lines += line
    return lines and f"\n\nExamples, each with its label:{lines}"
