"""Themes as clusters of embeddings. Each is named by a phrase that its items use."""

import math
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
from sklearn.cluster import AgglomerativeClustering
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from frlm_worker.runtime.bulk.embedded.vectors import embed, embed_all
from frlm_worker.runtime.bulk.items import allow_time
from frlm_worker.runtime.bulk.results import EMBEDDED, Label
from frlm_worker.runtime.bulk.saving.student import MAX_READ_CHARS, Array
from frlm_worker.runtime.values import Failed

SAMPLED_ITEMS = 1000
MIN_COSINE = 0.3  # an item that is further from every theme has none
MAX_DEFINITION_CHARS = 200
_CANDIDATES = 12  # phrases for each theme
_WAVE = 5000


class Themes:
    def __init__(self, sample: list[str], most: int, other: str) -> None:
        self._other, self.definitions = other, dict[str, str]()
        vectors = embed_all(sample)
        self._known = dict(zip(sample, vectors, strict=True))
        count = min(most, math.isqrt(len(sample)))
        clusters = np.zeros(len(sample), int)
        if count > 1:
            clusters = AgglomerativeClustering(count).fit_predict(vectors)
        phrases = [_phrases(text) for text in sample]
        everywhere = Counter(phrase for each in phrases for phrase in each)
        centres = []
        for cluster, _ in Counter(clusters.tolist()).most_common():
            members = np.flatnonzero(clusters == cluster)
            centre = vectors[members].mean(axis=0)
            centre /= np.linalg.norm(centre)
            here = Counter(phrase for at in members for phrase in phrases[at])
            worth = {p: n * n / everywhere[p] for p, n in here.items() if p not in self.definitions}
            worth.pop(other, None)
            if best := sorted(worth, key=lambda p: (-worth[p], p))[:_CANDIDATES]:
                shares = np.array([worth[phrase] for phrase in best]) / len(members)
                name = best[int(np.round(embed_all(best) @ centre + shares / 4, 3).argmax())]
                typical = sample[members[np.round(vectors[members] @ centre, 3).argmax()]]
                self.definitions[name] = f"like: {' '.join(typical.split())}"[:MAX_DEFINITION_CHARS]
                centres.append(centre)
        self._centres: Array = np.array(centres).reshape(-1, vectors.shape[1])

    def labels(self, texts: list[str]) -> Iterator[Label | Failed]:
        names = [*self.definitions, self._other]
        for start in range(0, len(texts), _WAVE):
            wave = texts[start : start + _WAVE]
            new = [text for text in wave if text not in self._known]
            vectors, failed = embed(new)
            found = self._known | dict(zip(new, vectors, strict=True))
            failures = {new[at]: failure for at, failure in failed.items()}
            for text in wave:
                allow_time(1)
                best = np.append(self._centres @ found[text], MIN_COSINE).argmax()
                yield failures.get(text, Label(names[best], EMBEDDED, None))


def _phrases(text: str) -> set[str]:
    """Of one to three words, which neither begin nor end with a small word."""
    found = set()
    for clause in re.split(r"[^\w\s'\u2019-]", text[:MAX_READ_CHARS].casefold()):
        words = clause.split()
        is_full = [len(w) > 2 and w.isalpha() and w not in ENGLISH_STOP_WORDS for w in words]
        for first in (at for at in range(len(words)) if is_full[at]):
            ends = (last for last in range(first, min(first + 3, len(words))) if is_full[last])
            found |= {" ".join(words[first : last + 1])[:60] for last in ends}
    return found
