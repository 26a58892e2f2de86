"""A table's columns, on which `rows()` and the client that checks them must agree."""

from collections.abc import Sequence

from frlm_protocol.contexts import Document


def shared_columns(documents: Sequence[Document]) -> dict[int, tuple[str, ...]]:
    """Each table's columns by its document's index, spelt as in the first table that has them."""
    spellings: dict[str, str] = {}
    shared = {}
    for index, document in enumerate(documents):
        if document.table:
            own = document.table.columns
            names = tuple(spellings.setdefault(name.casefold(), name) for name in own)
            # Within one table, names that differ only in case are different columns.
            shared[index] = names if len(set(names)) == len(own) else own
    return shared
