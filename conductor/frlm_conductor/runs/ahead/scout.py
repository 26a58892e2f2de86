"""The conversation with a scout: a second sandbox, which runs a session's cells again.

It is given the answers that the program has had, and is told that the rest are not known yet. Its
runtime goes on without them, and so shows what the program will ask. All else that it does is lost.
"""

from collections import Counter
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from frlm_conductor.nodes.hosts import HostedSandbox
from frlm_conductor.runs.ahead.history import History
from frlm_conductor.runs.lookups import Lookups
from frlm_conductor.runs.replay import JournalKeys
from frlm_protocol import sessions
from frlm_protocol.codec import encode
from frlm_traces.tracing import Span

Step = sessions.Call | sessions.Recurse
# Given a step that the program has no result for, its key, and whether it is in doubt.
Foresee = Callable[[Step, str, bool], Awaitable[sessions.Result | None]]

_RESULTS_PER_FRAME = 4  # so that the largest fit in one
_ONLY_READ = (
    sessions.Read,
    sessions.Chunks,
    sessions.Locate,
    sessions.Window,
    sessions.ListPictures,
    sessions.Render,
)


class Scout:
    def __init__(
        self, sandbox: HostedSandbox, path: str, history: History, lookups: Lookups, span: Span
    ) -> None:
        """`lookups` and `span` must be of a run that is thrown away."""
        self._sandbox = sandbox
        self._keys = JournalKeys(path)
        self._history = history
        self._lookups = lookups
        self._span = span
        self._looked_up: Counter[bytes] = Counter()
        self._in_doubt = False

    async def execute(self, cell: sessions.Exec, foresee: Foresee | None) -> None:
        """Raises what `HostedSandbox.receive` does."""
        self._sandbox.post(cell)
        while True:
            match message := await self._sandbox.receive():
                case sessions.Submit(calls):
                    keys = [self._keys.of_sub_query(each, each.request.digest()) for each in calls]
                    await self._answer(list(zip(calls, keys, strict=True)), foresee)
                case sessions.Recurse():
                    await self._answer([(message, self._keys.of_child(message))], foresee)
                case sessions.Lookup():
                    self._sandbox.post(replace(await self._look_up(message), id=message.id))
                case sessions.Doubt():
                    self._in_doubt = True
                case sessions.CellDone():
                    return

    async def _answer(self, steps: list[tuple[Step, str]], foresee: Foresee | None) -> None:
        for start in range(0, len(steps), _RESULTS_PER_FRAME):
            results = []
            for step, key in steps[start : start + _RESULTS_PER_FRAME]:
                known = self._history.results.get(key)
                if foresee and not known:
                    known = await foresee(step, key, self._in_doubt)
                known = known or sessions.Result(0, sessions.UNANSWERED, "")
                results.append(replace(known, id=step.id))
            self._sandbox.post(sessions.Results(results))

    async def _look_up(self, lookup: sessions.Lookup) -> sessions.Found:
        what = lookup.what
        if isinstance(what, sessions.Sync | sessions.Save):
            return sessions.Found(0)
        if not isinstance(what, sessions.Read):
            found = self._history.found.get(question := encode(what), [])
            self._looked_up[question] += 1
            if self._looked_up[question] <= len(found):
                return found[self._looked_up[question] - 1]
        is_free = isinstance(what, sessions.Search) and what.by == "keyword"
        if is_free or isinstance(what, _ONLY_READ):
            return await self._lookups.answer(lookup, self._keys, self._span)
        return sessions.Found(0, error=sessions.NOT_KNOWN)
