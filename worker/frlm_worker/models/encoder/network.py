"""A loaded encoder: it scores pairs of texts, finds answers or names, or makes embeddings."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from tokenizers import Encoding, Tokenizer

from frlm_worker.models.inprocess.arrays import Floats
from frlm_worker.models.local.manifest import GRAPH_FILE, MANIFEST_FILE, TOKENIZER_FILE
from frlm_worker.models.local.network import open_session, thread_count

# Short texts gain from sharing a pass. Past this size, padding and cache misses cost more.
PASS_TOKENS = 256
OVERLAP_SHARE = 8  # the windows of a long text overlap by one part in this many
MAX_ANSWER_TOKENS = 30


class Encoder:
    """Nothing is cut: a text longer than the model reads goes through it in windows.

    One thread uses it at a time.
    """

    def __init__(self, folder: Path, *, in_bulk: bool = False) -> None:
        """The cores share a pass, which ends it soonest. `in_bulk` gives each core its own."""
        shape = json.loads((folder / MANIFEST_FILE).read_bytes())
        positions = shape["max_position_embeddings"]
        self._has_types = shape["model_type"] == "bert"
        self._labels: dict[str, str] = shape.get("id2label", {})
        self._passes_at_once = thread_count() if in_bulk else 1
        self._session = open_session(folder / GRAPH_FILE, 1 if in_bulk else thread_count())
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self._tokenizer.encode_special_tokens = True  # a "[SEP]" in the text is only text
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(positions, stride=positions // OVERLAP_SHARE)

    def scores(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """The classifier's logit for each pair, from its best window."""
        best = [-np.inf] * len(pairs)
        for index, _, logits in self._read(pairs, "logits"):
            best[index] = max(best[index], float(logits[0]))
        return best

    def odds(self, first: str, second: str, label: int) -> float:
        """The log-odds of one of the classifier's labels against the rest, from the best window."""
        windows = [logits for _, _, logits in self._read([(first, second)], "logits")]
        return max(float(w[label] - np.logaddexp.reduce(np.delete(w, label))) for w in windows)

    def answers(self, question: str, text: str, most: int) -> list[tuple[int, int, float]]:
        """The likeliest stretches of the text, best first, each with its log-odds against none."""
        found: dict[tuple[int, int], float] = {}
        for _, window, bounds in self._read([(question, text)], "bounds"):
            inside = np.flatnonzero(np.array(window.sequence_ids) == 1)
            odds = bounds[inside, 0, None] + bounds[inside, 1] - bounds[0].sum()
            lengths = inside - inside[:, None]
            odds[(lengths < 0) | (lengths >= MAX_ANSWER_TOKENS)] = -np.inf
            offsets = window.offsets
            for best in np.argsort(-odds, axis=None, kind="stable")[:most]:
                first, last = divmod(int(best), len(inside))
                span = offsets[inside[first]][0], offsets[inside[last]][1]
                if np.isfinite(score := float(odds[first, last])):
                    found[span] = max(score, found.get(span, score))
        return [(*span, found[span]) for span in sorted(found, key=lambda s: -found[s])[:most]]

    def words(self, texts: Sequence[str], kind: str) -> list[list[tuple[int, int, float]]]:
        """Each text's words in order, each with the chance that it is in a name of that kind.

        The kinds are the model's own, such as PER, LOC and ORG.
        """
        wanted = [int(at) for at, label in self._labels.items() if label.endswith(f"-{kind}")]
        found: list[dict[int, tuple[int, int, float]]] = [{} for _ in texts]
        for index, window, logits in self._read([(text, None) for text in texts], "tags"):
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            chances = (odds[:, wanted].sum(axis=1) / odds.sum(axis=1)).tolist()
            words, last = found[index], None
            for word, (start, end), chance in zip(
                window.word_ids, window.offsets, chances, strict=False
            ):
                if word is not None:
                    # The model was trained on each word's first piece alone.
                    chance = chance if word != last else 0.0
                    first, after, best = words.get(word, (start, end, chance))
                    words[word] = min(first, start), max(after, end), max(best, chance)
                last = word
        return [sorted(words.values()) for words in found]

    def is_everyday(self, word: str) -> bool:
        """Whether it is common in lower case. Only a model that tells capitals apart knows."""
        return self._tokenizer.token_to_id(word.lower()) is not None

    def embeddings(self, texts: Sequence[str]) -> Floats:
        """For each text, the mean of its tokens' states, at unit length."""
        sums: list[list[Floats]] = [[] for _ in texts]
        for index, window, states in self._read([(text, None) for text in texts], "states"):
            sums[index].append(states[: len(window)].sum(axis=0))
        vectors: Floats = np.stack([np.sum(each, axis=0) for each in sums])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors

    def _read(
        self, inputs: Sequence[tuple[str, str | None]], output: str
    ) -> Iterator[tuple[int, Encoding, Floats]]:
        """Each window, with the index of its input before it and its output after."""
        encodings = [self._tokenizer.encode(text, pair) for text, pair in inputs]
        windows = [
            (index, window)
            for index, first in enumerate(encodings)
            for window in (first, *first.overflowing)
        ]
        windows.sort(key=lambda each: -len(each[1]))
        most_tokens = PASS_TOKENS
        if self._passes_at_once > 1:  # so that a few short texts leave no core idle
            tokens = sum(len(window) for _, window in windows)
            most_tokens = min(most_tokens, tokens // self._passes_at_once)
        passes, start = [], 0
        while start < len(windows):
            count = max(1, most_tokens // len(windows[start][1]))
            passes.append([window for _, window in windows[start : start + count]])
            start += count
        with ThreadPoolExecutor(self._passes_at_once) as pool:
            results = chain.from_iterable(pool.map(partial(self._pass, output), passes))
            for (index, window), result in zip(windows, results, strict=True):
                yield index, window, result

    def _pass(self, output: str, windows: list[Encoding]) -> Floats:
        """The first window is the longest."""
        ids, types, mask = np.zeros((3, len(windows), len(windows[0])), np.int32)
        for row, window in enumerate(windows):
            held = row, slice(len(window))
            ids[held], types[held], mask[held] = window.ids, window.type_ids, 1
        types *= self._has_types
        results: Floats = self._session.run([output], {"ids": ids, "types": types, "mask": mask})[0]
        return results
