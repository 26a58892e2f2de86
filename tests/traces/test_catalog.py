import pytest

from frlm_protocol.contexts import Manifest
from frlm_protocol.errors import UsageError
from frlm_protocol.runs import Options, Program, RunResult, RunSpec
from frlm_traces.catalog import Catalog
from frlm_traces.run_lock import RunLock

SPEC = RunSpec("Why?", Manifest(()), Options(), None, Program("qa.py", ""))
FIRST, SECOND = "aa0000000001", "ab0000000002"


@pytest.fixture
def catalog(store):
    catalog = Catalog(store)
    catalog.add(FIRST, "ann", SPEC)
    catalog.add(SECOND, "bob", SPEC)
    return catalog


def test_a_run_is_found_by_its_start_or_as_the_last(catalog):
    assert [entry.run for entry in catalog.newest_first()] == [SECOND, FIRST]
    assert (catalog.find("aa").run, catalog.find("last").run) == (FIRST, SECOND)
    assert catalog.find("last", "ann").run == FIRST
    assert catalog.spec(FIRST) == SPEC
    with pytest.raises(UsageError, match="more than one"):
        catalog.find("a")


@pytest.mark.parametrize("name", ["", "%", "c", "\udcff", SECOND], ids=ascii)
def test_other_names_and_other_clients_runs_are_not_found(catalog, name):
    with pytest.raises(UsageError, match="there is no run"):
        catalog.find(name, "ann")


def test_an_id_is_used_once(catalog):
    with pytest.raises(UsageError, match="already"):
        catalog.add(FIRST, "bob", SPEC)


def test_a_status_follows_the_lock_and_then_the_result(store, catalog):
    with RunLock(store, FIRST).hold():
        assert catalog.status(catalog.find(FIRST)) == "running"
        with pytest.raises(UsageError, match="still going"), RunLock(store, FIRST).hold():
            pass
    assert catalog.status(catalog.find(FIRST)) == "interrupted"
    catalog.finish(RunResult(FIRST, "partial"))
    assert catalog.status(catalog.find(FIRST)) == "partial"
