"""The texts that a run holds: its contexts, its children's, and its spans' payloads."""

import msgpack
from msgspec import Struct, field

from frlm_protocol.codec import Decoder
from frlm_protocol.contexts import Document, Manifest
from frlm_traces.blobs import Blobs
from frlm_traces.catalog import Catalog
from frlm_traces.spans import pages_of
from frlm_traces.store import Store

_PAGE_ROWS = 16_384
_MANIFEST = Decoder(Manifest)


class Holdings(Struct):
    blobs: set[str] = field(default_factory=set)
    documents: set[Document] = field(default_factory=set)


def holdings_of(store: Store, run: str, number: int) -> Holdings:
    held = Holdings(documents=set(Catalog(store).spec(run).manifest.stored()))
    manifests: set[bytes | str] = set()
    for rows in pages_of(store, "SELECT key, payloads FROM spans", number, _PAGE_ROWS):
        for _, packed in rows:
            payloads = msgpack.unpackb(packed)
            held.blobs.update(value for value in payloads.values() if isinstance(value, str))
            if "manifest" in payloads:
                manifests.add(payloads["manifest"])
    for value in manifests:
        data = value if isinstance(value, bytes) else Blobs(store).read(value)
        held.documents.update(_MANIFEST.decode(data).documents)
    held.blobs.update(document.blob for document in held.documents if document.blob)
    return held
