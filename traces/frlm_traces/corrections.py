"""The cells of a run's table that its user has put right. The run's own record is not changed."""

from collections import defaultdict

from frlm_traces.store import Store

Corrected = dict[int, dict[str, str]]  # by the row's number from 0, and then the column's name


def read_corrections(store: Store, run_number: int) -> Corrected:
    found: Corrected = defaultdict(dict)
    sql = "SELECT row, name, value FROM corrections WHERE run = ?"
    for row, name, value in store.query(sql, run_number):
        found[row][name] = value
    return dict(found)


def correct(store: Store, run_number: int, row: int, name: str, value: str | None) -> None:
    """Records the user's value for a cell. A value of None removes the correction."""
    place = run_number, row, name
    with store.transaction() as db:
        if value is None:
            db.execute("DELETE FROM corrections WHERE run = ? AND row = ? AND name = ?", place)
        else:
            sql = "REPLACE INTO corrections SELECT number, ?2, ?3, ?4 FROM runs WHERE number = ?1"
            db.execute(sql, (*place, value))
