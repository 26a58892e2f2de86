"""The root's conversation, kept inside its window.

A provider caches a prompt by its prefix, and any edit to an old turn spoils that. So the history
only grows until it is full, and then frees a good share of its room at once.
"""

from functools import partial

from msgspec import Struct

from frlm_conductor.root import prompts
from frlm_conductor.root.prompts import PromptInputs, clip
from frlm_conductor.scheduling.fleet import reply_room
from frlm_protocol.calls import MAX_PROMPT_BYTES, Request, Turn

# Code, numbers and tables take more tokens than the English that `estimate_tokens` assumes.
CAUTIOUS_BYTES_PER_TOKEN = 3
MAX_OPENING_BYTES = 32_000
MAX_OUTPUT_CHARS = 20_000
MIN_TURN_BYTES = 240  # what an old output shrinks to, and the least that is kept of any turn
NOTE_BYTES = 400  # held back for the notes that `request` adds
REFILL_SHARE = 0.6  # of the room for exchanges, how much is still in use after making room
TIGHTEN_SHARE = 0.7


class _Exchange(Struct):
    reply: str
    output: str

    @property
    def size_bytes(self) -> int:
        return len(self.reply.encode()) + len(self.output.encode())


class History:
    def __init__(self, inputs: PromptInputs, budget: str) -> None:
        self._inputs = inputs
        self._budget = budget
        self._system = prompts.system_prompt(inputs)
        self._exchanges: list[_Exchange] = []
        self._dropped = 0
        prompt_tokens = inputs.window_tokens - reply_room(inputs.window_tokens)
        budget_bytes = min(prompt_tokens * CAUTIOUS_BYTES_PER_TOKEN, MAX_PROMPT_BYTES)
        self._divide(budget_bytes - len(self._system.encode()) - NOTE_BYTES)

    @property
    def max_output_chars(self) -> int:
        """How much of a cell's output to keep, so that several turns fit."""
        return max(MIN_TURN_BYTES, min(self._room_bytes // 4, MAX_OUTPUT_CHARS))

    def add(self, reply: str, output: str) -> None:
        self._exchanges.append(_Exchange(reply, output))
        self._fit()

    def tighten(self) -> None:
        """The model found the history too long, so its tokens are smaller than was assumed."""
        self._divide(int((len(self._opening.encode()) + self._used_bytes()) * TIGHTEN_SHARE))
        self._fit()

    def request(self, *notes: str) -> Request:
        """The next root turn. Roles alternate, as many chat templates demand."""
        opening = self._opening
        if self._dropped:
            opening += f"\n\n{prompts.dropped_note(self._dropped)}"
        turns = [Turn("system", self._system), Turn("user", opening)]
        for exchange in self._exchanges:
            turns += [Turn("assistant", exchange.reply), Turn("user", exchange.output)]
        prompt = "\n\n".join(filter(None, [turns.pop().content, *notes]))
        return Request(prompt, history=tuple(turns))

    def _divide(self, budget_bytes: int) -> None:
        """Shares a budget between the opening and the exchanges."""
        opening_bytes = max(2 * MIN_TURN_BYTES, min(budget_bytes // 3, MAX_OPENING_BYTES))
        write = partial(prompts.opening, self._inputs, self._budget, opening_bytes)
        left_bytes = budget_bytes - len(write(MAX_OUTPUT_CHARS).encode())
        self._room_bytes: int = max(2 * MIN_TURN_BYTES, left_bytes)
        self._opening = write(self.max_output_chars)

    def _used_bytes(self) -> int:
        return sum(exchange.size_bytes for exchange in self._exchanges)

    def _fit(self) -> None:
        used_bytes = self._used_bytes()
        if used_bytes <= self._room_bytes:
            return
        *older, latest = self._exchanges
        target_bytes = self._room_bytes * REFILL_SHARE
        for exchange in older:
            if used_bytes > target_bytes:
                used_bytes -= exchange.size_bytes
                exchange.output = clip(exchange.output, MIN_TURN_BYTES)
                used_bytes += exchange.size_bytes
        for exchange in older:
            if used_bytes > target_bytes:
                used_bytes -= exchange.size_bytes
                del self._exchanges[0]
                self._dropped += 1
        if used_bytes > self._room_bytes:
            spare_bytes = self._room_bytes - len(latest.output.encode())
            latest.reply = clip(latest.reply, max(spare_bytes, self._room_bytes // 2))
            latest.output = clip(latest.output, self._room_bytes - len(latest.reply.encode()))
