"""How far ahead of one cell its scout may ask, and when a new scout should start. It does no I/O.

Each early call costs one credit, and earns two when the program uses it. So the reach doubles with
each round that is used, and an unused call lowers it for good. A call past a point where its loop
might end is "in doubt". Those have their own credit, which starts below zero, so the unused ones
are always fewer than the calls that the loop made.
"""

FIRST_REACH = 4
MAX_REACH = 1024
# About what a scout takes to go over a step that the program has already taken.
_STEP_S = 0.0005


class Reach:
    def __init__(self) -> None:
        self._credit = {False: FIRST_REACH, True: -1}  # by whether the early call is in doubt
        self._sent: dict[str, tuple[bool, int]] = {}  # by key: in doubt or not, and by which scout
        self._held: tuple[str, bool] | None = None  # what the scout waits to send
        self._is_busy = False  # the scout is running the program
        self._scouts = 0
        self._fruitless = 0  # scouts in a row of which no early call was used
        # Since the scout started.
        self._misses = 0  # times that the program waited for a step that was not foreseen
        self._lost_s = 0.0  # in those waits
        self._restart_s = 0.0  # what a new scout would take to catch up

    # Events from the scout.

    def has_sent(self, key: str) -> bool:
        return key in self._sent

    def may_send(self, key: str, *, in_doubt: bool, has_room: bool) -> bool:
        """Whether the scout may ask this now. If not, it waits for the program's next step.

        `has_room` says whether the run's limits allow another early call.
        """
        self._is_busy = has_room and self._credit[in_doubt] > 0 and len(self._sent) < MAX_REACH
        if self._is_busy:
            self._credit[in_doubt] -= 1
            self._sent[key] = in_doubt, self._scouts
        self._held = None if self._is_busy else (key, in_doubt)
        return self._is_busy

    def caught_up(self, taken_s: float) -> None:
        self._restart_s += taken_s

    def scout_ended(self) -> None:
        self._is_busy, self._held = False, None

    # Events from the program.

    def asked(self, key: str) -> bool:
        """Whether the scout foresaw this step."""
        self._restart_s += _STEP_S * bool(self._scouts)
        if key in self._sent:
            (in_doubt, scout), earned = self._sent.pop(key), 2
        elif self._held and self._held[0] == key:
            in_doubt, scout, earned = self._held[1], self._scouts, 1
            self._is_busy, self._held = True, None
        else:
            return False
        self._credit[in_doubt] = min(self._credit[in_doubt] + earned, MAX_REACH)
        if scout == self._scouts:
            self._fruitless = 0
        return True

    def missed(self) -> bool:
        """The program waits for a step that was not foreseen. True: a new scout is to start.

        It knows more answers than the last. But it must run the program from its start, so ever
        fewer are tried in a chain, and none until the waits have cost as much as it would.
        """
        self._misses += 1
        if self._is_busy or 2 * self._misses < 2**self._fruitless or self._lost_s < self._restart_s:
            return False
        self._scouts, self._fruitless = self._scouts + 1, self._fruitless + 1
        self._misses, self._lost_s, self._restart_s = 0, 0.0, 0.0
        self._is_busy, self._held = True, None
        return True

    def waited(self, taken_s: float) -> None:
        """Notes how long the program waited for a step that was not foreseen."""
        self._lost_s += taken_s
