"""`frlm inspect --mask`: each file's text as an untrusted worker or a hosted model would get it."""

from collections.abc import Mapping, Sequence

from frlm_conductor.masking.requests import Draft
from frlm_conductor.masking.table import Table
from frlm_protocol.calls import Failure, Request
from frlm_protocol.errors import ModelError
from frlm_protocol.names import NameWord
from frlm_worker.models.backend import Progress
from frlm_worker.models.encoder.names import Names


async def preview(
    texts: Mapping[str, str], terms: Sequence[str], on_progress: Progress
) -> tuple[dict[str, str], dict[str, int]]:
    """The masked texts by name, and how many values of each kind they had."""
    table, names = Table(terms), Names(on_progress)
    drafts = {name: Draft(Request(text)) for name, text in texts.items()}
    for done, draft in enumerate(drafts.values()):
        on_progress("Looking for names", done, len(drafts))
        found: dict[str, list[NameWord]] = {}
        for piece in draft.pieces():
            if isinstance(words := await names.find([piece]), Failure):
                raise ModelError(f"--mask cannot look for names: {words.message}")
            found[piece] = words[0]
        draft.study(table, found)
    on_progress("Looking for names", len(drafts), len(drafts))
    masked = {}
    for name, draft in drafts.items():
        finished = draft.finish(table)
        assert not isinstance(finished, Failure)  # only a schema can be refused
        masked[name] = finished[0].request.prompt
    return masked, table.counts()
