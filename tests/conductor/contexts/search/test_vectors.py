from frlm_conductor.contexts.search.index import fused, keep_only
from frlm_conductor.contexts.search.vectors import VectorProvenance
from frlm_protocol.embeddings import DIMENSIONS

PROVENANCE = VectorProvenance("client", "operator", "edge", trusted=False)


def vector(*values):
    return bytes(values).ljust(DIMENSIONS, b"\0")


def anyone(provenance):
    return True


def embed(index, *vectors):
    index.keep(index.unembedded(anyone), b"".join(vectors), PROVENANCE)


def nearest(index, query):
    return [extent.document for extent in index.by_embedding(query, 9, anyone)]


def test_only_direction_counts_and_only_this_context_is_searched(context_of):
    embed(context_of("elsewhere").index, vector(1))
    index = context_of("long", "true", "blank", "true").index
    embed(index, vector(127, 127), vector(1), vector())
    assert nearest(index, vector(5)) == [1, 3, 0, 2]
    assert context_of().index.by_embedding(vector(1), 1, anyone) == []


def test_a_vector_from_a_maker_that_is_not_accepted_is_missing(context_of):
    index = context_of("text").index
    embed(index, vector(1))
    assert index.by_embedding(vector(1), 1, lambda provenance: provenance.client == "other") is None
    assert index.texts(index.unembedded(lambda provenance: provenance.trusted)) == ["text"]


def test_two_builders_store_a_vector_once_and_a_lost_matrix_is_made_again(context_of, store):
    index = context_of("one", "two").index
    missing = index.unembedded(anyone)
    index.keep(missing[:1], vector(1), PROVENANCE)
    index.keep(missing, vector(1) + vector(0, 1), PROVENANCE)
    (matrix,) = store.home.glob("search-*.vectors")
    assert matrix.stat().st_size == 2 * DIMENSIONS * 4
    assert nearest(index, vector(0, 1)) == [1, 0]
    matrix.unlink()
    embed(index, vector(0, 1), vector(1))
    assert nearest(index, vector(0, 1)) == [0, 1]


def test_a_forgotten_document_leaves_nothing_and_the_rest_keep_their_vectors(context_of, store):
    both, kept = context_of("zanzibar", "public"), context_of("public").index
    embed(both.index, vector(1), vector(0, 1))

    def on_disk():
        return b"".join(path.read_bytes() for path in store.home.glob("search-*"))

    assert b"zanzibar" in on_disk()
    keep_only(store.home, both.manifest.documents[1:])
    assert b"zanzibar" not in on_disk()
    (matrix,) = store.home.glob("search-*.vectors")
    assert not any(matrix.read_bytes()[: DIMENSIONS * 4])
    assert len(kept.by_keyword("public", 1)) == 1
    assert nearest(kept, vector(1)) == [0]
    assert both.index.texts(both.index.unembedded(anyone)) == ["zanzibar"]


def test_fusion_prefers_what_both_rankings_hold():
    assert fused(["abc", "dcb"], 3) == ["b", "c", "a"]
