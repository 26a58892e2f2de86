"""DataFrames and lists of dicts, in and out."""

import datetime
import json
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal

import frlm
from frlm.frames import EmittedRows, Frame
from tests.support.model_server import error, model_server


def tickets():
    columns = {
        "body": ["an invoice", "it crashed\u2028\r\n", None, "refuse", "an invoice"],
        "seats": pd.array([2**60 + 1, None, 3, 4, 2**60 + 1], "Int64"),
        "plan": pd.Categorical([*"aabba"]),
        "opened": pd.to_datetime(["2024-03-03", None, None, None, "2024-03-03"], utc=True),
        "label": [0.1, float("nan"), 1, 2, 0.1],
        7: [[1], {"a": Decimal(1)}, None, b"\xff", [1]],
    }
    return pd.DataFrame(columns, index=[50, 40, 40, 20, 10])


def script(request):
    text = request.prompt.rpartition("\n\n")[2]
    return error(400) if "refuse" in text else "yes" if "invoice" in text else "no"


def through(table, change):
    """The rows that a program emits, which gets those of the table as text."""
    frame = Frame(table)
    rows = map(json.loads, frame.as_file([])[1].splitlines())
    return EmittedRows([json.dumps(row).encode() for row in change(list(rows))], [frame])


async def test_a_dataframe_comes_back_in_order_with_its_index_and_types(local):
    table = tickets()
    with model_server(script) as server:
        given = {"column": "body", "model": server.spec()}
        async with local.connect() as client:
            result = await client.ask("Billing?", table, labels="yes,no", **given)
            kept = await client.ask("billing", table, program="filter", **given)
            replayed = await client.replay(kept.run)
    table.iloc[0, 0] = "changed later"
    found = result.to_pandas()
    assert_frame_equal(found[list(table)].set_axis(table.columns, axis=1), tickets())
    assert found["frlm_label"].tolist() == ["yes", "no", "", "", "yes"]
    assert found["status"].tolist() == ["ok", "ok", "empty", "failed: refused", "ok"]
    assert_frame_equal(kept.to_pandas(), tickets().iloc[[0, 4]])
    assert [row["seats"] for row in kept.rows] == [2**60 + 1] * 2
    assert [row["seats"] for row in replayed.rows] == [str(2**60 + 1)] * 2
    assert "rows" not in result.to_dict()


@pytest.mark.parametrize("table", [[], tickets()[:0], pl.DataFrame(schema={"body": pl.String})])
async def test_an_empty_table_gives_no_rows(local, table):
    with model_server(script) as server:
        result = await local.ask("?", table, labels="yes,no", column="body", model=server.spec())
    assert (result.status, result.rows, len(result.to_pandas())) == ("complete", [], 0)


def test_polars_keeps_its_types():
    columns = {
        "small": pl.Series([1, 2], dtype=pl.Int8),
        "large": [2**60 + 1, None],
        "kind": pl.Series(["a", "b"], dtype=pl.Categorical),
        "at": [datetime.datetime(2024, 3, 3), None],
        "tags": [["a"], []],
    }
    emitted = through(pl.DataFrame(columns), lambda rows: [row | {"n": 1} for row in rows])
    found = emitted.to_pandas()
    assert [each.name[:8] for each in found.dtypes] == [
        *("int8", "Int64", "category", "datetime", "object", "int64")
    ]
    assert found["large"][0] == 2**60 + 1
    assert emitted.rows[1] == {
        "small": 2,
        "large": None,
        "kind": "b",
        "at": None,
        "tags": [],
        "n": 1,
    }


def test_a_named_index_is_read_as_a_column_and_stays_the_index():
    table = pd.DataFrame({"id": [3, 4], "n": [1.5, 2]}).set_index("id")
    emitted = through(table, lambda rows: [row for row in rows if row["id"] == "4"])
    assert_frame_equal(emitted.to_pandas(), table.loc[[4]])


@pytest.mark.parametrize(
    ("chosen", "places"),
    [
        ([1, 2], [1, 2]),
        ([1, 1, 0], [1, 1, 2]),
        ([0, 2, 0, 1], [0, 2, 2, 1]),
        ([3, 0, 2], [3, 0, 2]),
    ],
)
def test_equal_rows_are_taken_in_turn_whatever_a_program_emits(chosen, places):
    emitted = through([{"a": n} for n in (1, 2, 1, 3)], lambda rows: [rows[at] for at in chosen])
    assert emitted.to_pandas().index.tolist() == places


def test_rows_of_a_programs_own_making_are_left_as_they_are():
    emitted = through([{"a": 1}], lambda _: [{"a": "2"}, {"a": [1], "n": 5}])
    assert emitted.rows == [{"a": "2"}, {"a": [1], "n": 5}]
    assert emitted.to_pandas()["n"].tolist() == [pd.NA, 5]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (["a.txt"], r"write \*paths"),
        (pl.LazyFrame({"a": [1]}), "collect"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns named 'a'"),
    ],
)
def test_what_is_no_table_is_refused(table, message):
    with pytest.raises(frlm.UsageError, match=message):
        Frame(table)
