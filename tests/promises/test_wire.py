"""Names and shapes that are data: on the wire, in journal keys and in the OpenAPI description."""

import ast
import inspect
import sys
from types import ModuleType

import msgspec
import pytest

from frlm.http import openapi
from frlm_protocol import calls, checks, control, sessions, work
from frlm_protocol.codec import encode
from frlm_protocol.handshake import WIRE_VERSION
from frlm_traces.export import frames
from tests.promises.releases import RELEASES
from tests.promises.wire import fingerprint, shape

# From `python -m tests.promises.wire`. Each release's wire version, and all of its messages:
RELEASED = {"0.1.0": (1, "d15650dcceb1"), "0.2.0": (2, "4297b314e4df")}
# A worker signs the request as it understands it, so that is pinned between releases too.
REQUESTS = {1: "71adfa0dfdc5", 2: "95cfa945567c"}
RAISE = "raise WIRE_VERSION, so that an older node is told to upgrade; see docs/architecture.md"


def test_messages_that_differ_from_a_releases_have_a_later_version():
    assert RELEASED.keys() == {release.name for release in RELEASES}
    for version, pinned in RELEASED.values():
        assert version < WIRE_VERSION or (version, pinned) == (WIRE_VERSION, fingerprint()), RAISE


def test_a_request_with_other_fields_has_another_version():
    assert fingerprint([calls.Request]) == REQUESTS.get(WIRE_VERSION), RAISE


def edited(module, edit, monkeypatch):
    """A copy of a module, made from its source as `edit` leaves that."""
    copy = ModuleType("edited")
    monkeypatch.setitem(sys.modules, "edited", copy)
    exec(edit(inspect.getsource(module)), vars(copy))
    return copy


def with_classes_renamed(source):
    tree = ast.parse(source)
    names = {node.name for node in tree.body if isinstance(node, ast.ClassDef)}
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            node.name += "Renamed"
        elif isinstance(node, ast.Name) and node.id in names:
            node.id += "Renamed"
    return ast.unparse(tree)


@pytest.mark.parametrize("module", [calls, checks, control, sessions, work, frames])
def test_renaming_a_class_changes_nothing_that_is_sent_or_stored(module, monkeypatch):
    renamed = vars(edited(module, with_classes_renamed, monkeypatch))
    pairs = [
        (vars(module)[name.removesuffix("Renamed")], each)
        for name, each in renamed.items()
        if name.endswith("Renamed") and issubclass(each, msgspec.Struct)
    ]
    assert len(pairs) > 3
    for before, after in pairs:
        assert shape(after) == shape(before)


def test_lookups_encode_as_they_did_when_they_were_hashed_into_journal_keys():
    asked = sessions.Chunks(9), sessions.Search("q", 2), sessions.Locate("f"), sessions.Window()
    assert [*map(encode, asked)] == [
        b"\x82\xa4type\xa6Chunks\xaamax_tokens\x09",
        b"\x83\xa4type\xa6Search\xa5query\xa1q\xa1k\x02",
        b"\x82\xa4type\xa6Locate\xabfragment_id\xa1f",
        b"\x81\xa4type\xa6Window",
    ]


def test_a_renamed_class_keeps_its_name_in_the_openapi_description():
    before = openapi.description()
    assert {"Said", "Reader"} <= before["components"]["schemas"].keys()
    for each in openapi.PUBLISHED_NAMES:
        name, each.__name__ = each.__name__, "Renamed"
        try:
            assert openapi.description.__wrapped__() == before
        finally:
            each.__name__ = name


def test_a_field_that_is_added_to_a_request_changes_the_fingerprint(monkeypatch):
    def add(source):
        return source.replace("    def chat(", "    top_k: int | None = None\n    def chat(")

    before = fingerprint([work.ToWorker])
    assert fingerprint([edited(work, str, monkeypatch).ToWorker]) == before
    monkeypatch.setattr(calls, "Request", edited(calls, add, monkeypatch).Request)
    assert fingerprint([edited(work, str, monkeypatch).ToWorker]) != before
