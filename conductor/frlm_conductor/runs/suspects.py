"""Marks the finished runs that relied on an operator who has since been caught or disputed."""

import hashlib
import threading
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from frlm_conductor.runs.state import SUSPECT, suspect_gaps
from frlm_protocol.errors import ProtocolError
from frlm_protocol.identity import NodeKey
from frlm_traces.catalog import Catalog
from frlm_traces.origins import Origins
from frlm_traces.recording import Recording
from frlm_traces.seals import read_seal, seal_run
from frlm_traces.spans import keys_around
from frlm_traces.store import Store

# Colluders are caught together, and a run's seal and result must come from the same marking.
_MARKING = threading.Lock()


def mark_finished_runs(
    store: Store, key: NodeKey, operator: str, objection: Callable[[Sequence[str]], str | None]
) -> list[str]:
    """Each gets a gap, and is no longer `complete`. Gives their ids. It blocks."""
    with _MARKING:
        catalog, marked = Catalog(store), []
        for number, run in store.query("SELECT number, id FROM runs WHERE ended IS NOT NULL"):
            # Through the cache, a run may rest on an operator that it never sent a job.
            is_named = store.query(
                "SELECT 1 FROM spans WHERE key > ? AND key < ? AND name = 'SubQuery.Submit' "
                "AND instr(attributes, CAST(? AS BLOB)) LIMIT 1",
                *keys_around(number),
                operator,
            )
            if not is_named or Origins(store).of_run(number):
                continue
            gaps = suspect_gaps(Recording(store, number, ()).relied_on(), objection)
            if not (gaps and (result := catalog.find(run).result)):
                continue
            others = [gap for gap in result.gaps if not gap.why.startswith(SUSPECT)]
            status = "partial" if result.status == "complete" else result.status
            result = replace(result, status=status, gaps=(*others, *gaps))
            if _is_as_sealed(store, number):  # a new seal must not vouch for what was altered
                seal_run(store, key, number, result)
            catalog.amend(result)
            marked.append(run)
    return marked


def _is_as_sealed(store: Store, run_number: int) -> bool:
    try:
        seal = read_seal(store, run_number)
    except ProtocolError:
        return False
    ((spec, result),) = store.query("SELECT spec, result FROM runs WHERE number = ?", run_number)
    stored = hashlib.sha256(spec).digest(), hashlib.sha256(result or b"").digest()
    return seal is not None and (seal.spec, seal.result) == stored
