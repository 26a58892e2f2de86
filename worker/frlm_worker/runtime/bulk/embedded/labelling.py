"""Labels rows by their embeddings, with the chat model's help only where it has some to give."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
from scipy.special import expit

from frlm_protocol.contexts import Gap
from frlm_worker.runtime.bulk.embedded import guessing, learning
from frlm_worker.runtime.bulk.embedded.vectors import Space, embed, embed_all
from frlm_worker.runtime.bulk.items import Held, allow_time, answers
from frlm_worker.runtime.bulk.results import EMBEDDED, MIN_CONFIDENCE, Label
from frlm_worker.runtime.bulk.saving.student import MAX_READ_CHARS, Array
from frlm_worker.runtime.session import current
from frlm_worker.runtime.values import Failed, SubQueryError

ENTAILMENT = "tool:entailment"
MAX_CONDITION_CHARS = 250

MAX_UNSURE_SHARE = 0.7  # of the rows; past it, the labels were not told apart
MAX_LOOSE_SHARE = 0.2  # of the rows that are said to fit a condition; more are a gap
MIN_KAPPA = 0.3  # the same, on the examples
MIN_EXAMPLES = 10  # fewer are evidence for their labels, as the names are
FITTED_ROWS = 5000  # drawn at random. The others are labelled by what those show, so many at a time
MIN_GROUPED_ROWS = 12
CHAT_ROWS = 150  # at most, to see what the chat model knows
CHAT_CHARS = 20_000  # between them

# A spread is the root mean square of how far the rows' scores for a label differ.
_DECISIVE_CHAT, _FAINT_CHAT = 1.4, 0.8  # of log-odds
_CLEAR_NAMES, _FAINT_NAMES = 0.06, 0.035  # of cosines
_ON_TOPIC = 0.35  # rows that are this near to a name need no chat model
_CATCH_ALL = re.compile(r"(?i)(others?|no|none|neither|misc\w*|unknown)$|(not|non|no)[ _-]")
_CATCH_ALL_COSINE = 0.15
_BLANKS = ("N/A", "...", "text")  # show which label the chat model leans to
_MOST_UNSURE = "they are unsure of most rows"
_NEXT_STEP = "give labelled rows as --examples, or use a larger --model"

Chat = Callable[[Iterator[str]], Iterator[Label | Failed]]
# For these texts and their vectors: each one's best label and confidence, or its failure.
Judge = Callable[[list[int], Array], Iterator[tuple[int, float] | Failed]]


class Labeller:
    def __init__(
        self,
        held: Held,
        definitions: Mapping[str, str],
        examples: Sequence[tuple[str, str]],
        condition: str,
        chat: Chat,
        *,
        is_final: bool,
    ) -> None:
        """`condition` is what "yes" means, if the labels are yes and no.

        Unless `is_final`, a stronger model takes the unsure rows, so they are no gap.
        """
        self._held, self._chat, self._names = held, chat, list(definitions)
        self._examples, self._is_final = examples, is_final
        self._meanings = [_meaning(name, means) for name, means in definitions.items()]
        answers_to = [name.casefold() for name in definitions]
        self._yes = answers_to.index("yes") if sorted(answers_to) == ["no", "yes"] else None
        if self._yes is not None:
            condition = _statement(definitions[self._names[self._yes]] or condition)
            self._meanings[self._yes] = condition[:MAX_CONDITION_CHARS]
        self._random = np.random.default_rng(current().opened.seed)
        self._plain = self._possible = 0  # rows that fit the condition strictly, and loosely
        self._said: dict[str, Any] = {}
        self.figures: dict[str, Any] = {"unsure": 0}
        self.doubt: str | None = None
        """Why the labels cannot be told apart, if so. Every row is then unsure."""

    def labels(self) -> Iterator[Label | Failed]:
        """Its figures and gaps are final before the last label is given."""
        size, is_any_sure, fitting = len(self._held.texts), False, 0
        for number, label in enumerate(self._labels(), 1):
            fitting += self._yes is not None and label == self._names[self._yes]
            is_any_sure |= (
                isinstance(label, Label) and not label.is_unsure and label.confidence != 1
            )
            if number == size and self.figures["unsure"] and not is_any_sure and self._is_final:
                why = f"the embedded models cannot tell them apart: {self.doubt or _MOST_UNSURE}"
                gap = Gap("the labels", f"{why}; {_NEXT_STEP}", self.figures["unsure"])
                current().added_gaps.add(gap)
            elif number == size and self._possible and self._is_final:
                self._note_loose_fits(fitting)
            yield label

    def _note_loose_fits(self, fitting: int) -> None:
        """Rows that are alike vouch for each other, so their confidences do not show this."""
        if (loose := fitting - self._plain) > max(1, MAX_LOOSE_SHARE * fitting):
            what = f"a check of {loose:,} of the {fitting:,} rows that fit"
            why = f"they fit the condition only loosely; reword it, {_NEXT_STEP}"
            current().added_gaps.add(Gap(what, why, loose))

    def _labels(self) -> Iterator[Label | Failed]:
        texts, size = self._held.texts, len(self._held.texts)
        if not size:
            return
        sample = self._random.permutation(size)[:FITTED_ROWS].tolist()
        vectors, failed = embed([texts[at] for at in sample])
        found: dict[int, Any] = {sample[at]: failure for at, failure in failed.items()}
        is_read = [at not in failed for at in range(len(sample))]
        sample = [at for at in sample if at not in found]
        can_learn = len(self._examples) >= MIN_EXAMPLES and len(self._names) > 1
        fit = self._from_examples if can_learn else self._from_names
        try:
            if not sample:  # no row got an embedding
                failure = next(iter(failed.values()))
                raise SubQueryError(failure.kind, failure.message)
            first, judge = fit(sample, vectors[is_read])
        except SubQueryError as error:
            if others := size - len(failed):
                current().added_gaps.add(Gap(f"{others:,} items", error.message, others))
            yield from [Failed(error.kind, error.message)] * size
            return
        known = dict(self._examples)
        fitted = dict(zip(sample, vectors[is_read], strict=True))
        found |= first
        for start in range(0, size, FITTED_ROWS):
            wave = range(start, min(start + FITTED_ROWS, size))
            new = [at for at in wave if at not in found and at not in fitted]
            vectors, failed = embed([texts[at] for at in new])
            found |= {new[at]: failure for at, failure in failed.items()}
            fitted |= dict(zip(new, vectors, strict=True))
            due = [at for at in wave if at not in found]
            judged = judge(due, np.array([fitted.pop(at) for at in due])) if due else iter(())
            for at in wave:
                allow_time(1)
                fitted.pop(at, None)
                guess = found.pop(at) if at in found else next(judged)
                if texts[at] in known and not isinstance(guess, Failed):
                    yield Label(known[texts[at]], EMBEDDED, 1.0)
                else:
                    yield guess if isinstance(guess, Failed) else self._label(*guess)

    def intervals(self, labels: Sequence[Label | Failed]) -> list[tuple[int, int, int]]:
        """Each label's count, and its ends if all the mistakes to be expected went one way."""
        given = np.array([self._names.index(each) for each in labels if isinstance(each, Label)])
        risks = np.array([1 - (each.confidence or 0) for each in labels if isinstance(each, Label)])
        found, share = [], min(1, 2 / max(1, len(self._names) - 1))
        for number in range(len(self._names)):
            count = int((given == number).sum())
            lost, gained = risks[given == number].sum(), share * risks[given != number].sum()
            low, high = count - lost - 2 * lost**0.5, count + gained + 2 * gained**0.5
            if self._possible:  # where a condition ends is in doubt too, for all rows at once
                ends = np.array([self._plain, self._possible])
                ends = ends if number == self._yes else len(given) - ends
                low, high = min(low, *ends), max(high, *ends)
            low, high = (0, len(given)) if self.doubt else (max(0, low), min(len(given), high))
            found.append((count, round(low), round(high) + len(labels) - len(given)))
        return found

    def _label(self, number: int, confidence: float) -> Label:
        confidence = 1 / max(2, len(self._names)) if self.doubt else min(confidence, 0.99)
        label = Label(self._names[number], EMBEDDED, round(confidence, 2))
        self.figures["unsure"] += label.is_unsure
        return label

    def _from_examples(self, _rows: list[int], _vectors: Array) -> tuple[dict[int, Any], Judge]:
        texts = [*(text for text, _ in self._examples), *self._meanings]
        given = np.array([self._names.index(name) for _, name in self._examples])
        space = Space(texts, learning.WORD_WEIGHT)
        learner = learning.Learner(space.points(texts, embed_all(texts)), given, len(self._names))
        alone = tried = learning.trial(learner.tried, given)
        weight = 0.0
        if alone.accuracy < 0.85 and len(self._names) <= 3 and self._yes is None:
            # Embeddings know little of tone, which the chat model reads well.
            some = self._random.permutation(len(given))
            some = some[: len(_within([texts[at] for at in some]))]
            odds = self._chat_odds([texts[at] for at in some])
            scores = alone.sharpness * learner.tried[some]
            helped = learning.trial(scores + odds / 2, given[some])
            if helped.accuracy >= learning.trial(scores, given[some]).accuracy + 0.08:
                weight, tried = 1 / (2 * alone.sharpness), helped
                tried = tried._replace(sharpness=helped.sharpness * alone.sharpness)
        self.figures["expected_accuracy"] = round(tried.accuracy, 2)
        if tried.kappa < MIN_KAPPA and len(set(given)) > 1:
            self.doubt = f"trained on the examples, they get {tried.accuracy:.0%} of others right"

        def judge(rows: list[int], vectors: Array) -> Iterator[Any]:
            scores = learner.scores(space.points([self._held.texts[at] for at in rows], vectors))
            for row, odds in zip(scores, self._each_odds(rows, bool(weight)), strict=True):
                if isinstance(odds, Failed):
                    yield odds
                else:
                    both = (row + weight * odds)[None]
                    yield int(both.argmax()), float(learning.confidences(both, tried)[0])

        return {}, judge

    def _from_names(self, rows: list[int], vectors: Array) -> tuple[dict[int, Any], Judge]:
        texts = [self._held.texts[at] for at in rows]
        evidence_of = self._for_condition if self._yes is not None else self._for_names
        weigh, evidence = evidence_of(texts, vectors)
        if weigh is None:
            return {}, self._by_chat
        # These are too few to learn from, but they mark their neighbours.
        examples = self._examples[:MIN_EXAMPLES]
        for (_, name), vector in zip(examples, embed_all([t for t, _ in examples]), strict=True):
            evidence[:, self._names.index(name)] += 10 * (vectors @ vector - 0.4).clip(0)
        scores, groups = evidence, None
        if len(rows) >= MIN_GROUPED_ROWS and len(self._names) > 1:
            space = Space(texts, guessing.WORD_WEIGHT)
            trust = guessing.TRUST if self._yes is None else 1
            groups = guessing.Groups(space.points(texts, vectors), evidence, trust)
            scores = groups.fitted
            least = np.bincount(scores.argmax(axis=1), minlength=2).min() / len(rows)
            if groups.separation < guessing.MIN_SEPARATION and least > 0.15:
                self.doubt = self.doubt or "the rows do not fall into two groups"
        confidences = guessing.confidences(scores, evidence)
        if groups and (confidences < MIN_CONFIDENCE).mean() > MAX_UNSURE_SHARE:
            self.doubt = self.doubt or _MOST_UNSURE

        def judge(others: list[int], vectors: Array) -> Iterator[Any]:
            assert groups
            texts = [self._held.texts[at] for at in others]
            evidence = weigh(texts, vectors)
            scores = groups.scores(space.points(texts, vectors), evidence)
            return _guesses(scores, guessing.confidences(scores, evidence))

        return dict(zip(rows, _guesses(scores, confidences), strict=True)), judge

    def _for_names(self, texts: list[str], vectors: Array) -> tuple[Any, Array]:
        """A function that gives the evidence of rows, or None to leave all to the chat model."""
        names = embed_all(self._meanings)
        is_catch_all = [bool(_CATCH_ALL.match(name)) for name in self._names]

        def cosines(vectors: Array) -> Array:
            return np.where(is_catch_all, _CATCH_ALL_COSINE, vectors @ names.T)

        nearest = float(np.median(cosines(vectors).max(axis=1)))
        sharpness = 15 + 40 * max(0, nearest - 0.2)
        evidence = sharpness * cosines(vectors)
        if nearest < _ON_TOPIC and len(self._names) > 1:
            odds = self._chat_odds(_within(texts))
            is_few = len(texts) < MIN_GROUPED_ROWS
            by_names = _spread(cosines(vectors), is_centred=is_few)
            by_chat = _spread(odds, is_centred=is_few or len(self._names) == 2)
            if by_chat > _DECISIVE_CHAT and by_names < _CLEAR_NAMES:
                return None, evidence
            if by_names < _FAINT_NAMES and by_chat < _FAINT_CHAT and not self._examples:
                self.doubt = "the labels' names say nothing of these rows"
            evidence[: len(odds)] += (odds - (0 if is_few else odds.mean(axis=0))) / 2
        return lambda _, vectors: sharpness * cosines(vectors), evidence

    def _for_condition(self, texts: list[str], vectors: Array) -> tuple[Any, Array]:
        """The chat model's yes and no are worse than chance, so an entailment model is asked."""
        assert self._yes is not None
        condition = self._meanings[self._yes]
        [topic], is_yes = embed_all([condition]), np.arange(2) == self._yes

        def fits(texts: list[str], vectors: Array) -> Array:
            replies = answers(condition, (t[:MAX_READ_CHARS] for t in texts), model=ENTAILMENT)
            # A failure is a gap, and leaves its row to be judged by its embedding.
            entailed = np.array([float(reply) + 5 if reply else 0 for reply in replies])
            fit: Array = entailed + 12 * (vectors @ topic - 0.2)
            return fit

        # The better the best rows fit, the more is asked of the rest. If none fits well, none does.
        fit = fits(texts, vectors)
        best = np.sort(fit)[-1 - len(fit) // 100]
        bar = max(0.45 * best - 3, 1.5 - best)

        def evidence(fit: Array) -> Array:
            self._plain += int((fit - bar > max(0, 0.3 * best)).sum())
            self._possible += int((fit - bar > -2).sum())
            return np.outer(fit - bar, is_yes)

        return lambda *rows: evidence(fits(*rows)), evidence(fit)

    def _by_chat(self, rows: list[int], _vectors: Array) -> Iterator[Any]:
        for odds in self._each_odds(rows, is_wanted=True):
            if isinstance(odds, Failed):
                yield odds
            else:
                best = guessing.odds_of(odds[None], odds.argmax(keepdims=True))[0]
                yield int(odds.argmax()), float(expit(0.6 * best - np.log(len(odds) - 1)))

    def _each_odds(self, rows: list[int], is_wanted: bool) -> Iterator[Any]:
        if not is_wanted:
            return iter([0] * len(rows))
        return self._asked([self._held.placed(at) for at in rows])

    def _chat_odds(self, texts: list[str]) -> Array:
        """The chat model's log-odds in a trial. A call that fails gives zeros, and is no gap."""
        odds = np.zeros((len(texts), len(self._names)))
        for at, each in enumerate(self._asked(texts)):
            if isinstance(each, Failed):
                each.dismiss()
            else:
                odds[at] = self._said[texts[at]] = each
        return odds

    def _asked(self, texts: list[str]) -> Iterator[Any]:
        """Each text's log-odds, which add up to 0.

        The model gives the chance of the label that it chose. The other labels share the rest.
        """
        count = len(self._names)

        def odds(label: Any) -> Any:
            if isinstance(label, Failed):
                return label
            chance = min(max(label.confidence or 0.99, 1 / count), 0.9999)
            own = np.eye(count)[self._names.index(label)] - 1 / count
            return own * np.log(chance * (count - 1) / (1 - chance))

        blanks = _BLANKS if count == 2 else ()  # of more labels, one may be right for a blank
        said = map(odds, self._chat(chain(blanks, (t for t in texts if t not in self._said))))
        leanings = [each for each in islice(said, len(blanks)) if not isinstance(each, Failed)]
        leaning = np.mean(leanings, axis=0) if leanings else 0
        for is_new, text in [(text not in self._said, text) for text in texts]:
            each = next(said) if is_new else self._said[text]
            yield each - leaning if is_new and not isinstance(each, Failed) else each


def _guesses(scores: Array, confidences: Array) -> Iterator[tuple[int, float]]:
    return zip(scores.argmax(axis=1).tolist(), confidences.tolist(), strict=True)


def _within(texts: list[str]) -> list[str]:
    """As many of the first texts, each cut short, as the chat model is given in a trial."""
    sizes = np.cumsum([min(len(text), MAX_READ_CHARS) for text in texts[:CHAT_ROWS]])
    return [text[:MAX_READ_CHARS] for text in texts[: int((sizes <= CHAT_CHARS).sum())]]


def _spread(scores: Array, *, is_centred: bool) -> float:
    scores = scores - scores.mean(axis=1, keepdims=True)
    return float(np.sqrt(((scores - (0 if is_centred else scores.mean(axis=0))) ** 2).mean()))


def _meaning(name: str, definition: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|_", " ", name)
    return f"{words}: {definition}" if definition else words


def _statement(question: str) -> str:
    """ "Is this about cats?" becomes "this is about cats"."""
    asked = r"(?i)^(is|are|was|does|do|did|has) ((?:the|this) (?:text|message|review|ticket|email"
    asked += r"|sms|row|customer|user|writer)|this|it|they) (.*)\?$"
    return re.sub(asked, r"\2 \1 \3", question.strip())
