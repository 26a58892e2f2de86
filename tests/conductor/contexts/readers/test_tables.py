import csv
import io
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

from frlm_conductor.contexts.readers.cell_formats import shown
from frlm_conductor.contexts.readers.delimited import layout
from frlm_conductor.contexts.readers.outcomes import Unreadable

HEADER = ["id", "text", "cost"]
ROWS = [["007", 'He said "no", twice;\nthen left', "1,5"], ["8", "café", "2,5"], ["9", "", "3,5"]]


def written(rows, delimiter=",", end="\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=end, **options).writerows(rows)
    return text.getvalue()


def records(text, table):
    rest = io.StringIO(text.encode()[table.start :].decode(), newline="")
    return [row for row in csv.reader(rest, delimiter=table.delimiter) if any(row)]


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "above",
    [
        [],
        [[], ["", "", ""]],
        [["Tickets"]],
        [["Tickets, third quarter", "", ""], ["", "", ""]],
        [["Tickets"], ["Exported", "2024-01-01"], []],
    ],
)
def test_every_layout_gives_the_same_records(delimiter, above):
    rows = [*above, HEADER, ROWS[0], [], ["", "", ""], *ROWS[1:]]
    for text in (
        written(rows, delimiter),
        written(rows, delimiter, quoting=csv.QUOTE_ALL),
        "\ufeff" + written(rows, delimiter, "\r\n"),
        f"sep={delimiter}\r\n" + written(rows, delimiter),
    ):
        table = layout(text.encode())
        assert (list(table.columns), records(text, table)) == (HEADER, ROWS)
        assert table.first_line == len(above) + 2 + text.startswith("sep=")


@pytest.mark.parametrize(
    ("text", "columns", "count"),
    [
        ("a,,A,a_2\n1,2,3,4\n", ("a", "column_2", "A_3", "a_2"), 1),
        (",text\n0,x\n1,y\n", ("column_1", "text"), 2),
        ("id,\n1,x\n2,y\n", ("id", "column_2"), 2),
        ("a,b,,\n1,2,,\n", ("a", "b"), 1),
        ("a,b\n1,2,\n3,4,\n", ("a", "b"), 2),
        ("a,b,c\n1\n2,3\n", ("a", "b", "c"), 2),
        ("text\nyes, thanks\nno\nmaybe\n", ("text",), 3),
        ("a;b\n1,5;2,5\n", ("a", "b"), 1),
        ("a,b\n", ("a", "b"), 0),
        ("Who,,,Sums\na,b,c,d\nx,y,1,2\n", ("a", "b", "c", "d"), 1),
        ("From,May,\nTo,June,\n,,\na,b,c\nx,y,z\n", ("a", "b", "c"), 1),
        ("Exported,2024-01-01\n\na,b\nx,y\n", ("a", "b"), 1),
        ("Exported,2024-01-01,\na,b,c\nx,y,1\n", ("a", "b", "c"), 1),
    ],
)
def test_awkward_headers(text, columns, count):
    table = layout(text.encode())
    assert (table.columns, len(records(text, table))) == (columns, count)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b;c\n1,2;3\n", "both commas and semicolons"),
        ("1,x\n2,y\n", "line 1 starts with '1', which looks like data"),
        ("a,b\nx,1,2\ny,3,4\n", "line 1 has 2 cells and the rows below have 3"),
        ("text\nyes, thanks\nno, sorry\n", "may be a title"),
    ],
)
def test_a_doubtful_layout_names_its_cause(read, text, cause):
    with pytest.raises(Unreadable, match=cause):
        layout(text.encode())
    found = read({"t.csv": text})
    assert (found.texts["t.csv"], found.documents["t.csv"].table) == (text, None)
    assert cause in found.gaps["t.csv"]


def test_json_is_a_table_when_it_holds_records(read):
    found = read(
        {
            "a.json": '[\n {"id": 1.10,\n  "t": "a\\nb"},\n {"more": [1]}\n]',
            "b.JSONL": '{"id": 1}\n\n{"t": 2}\n',
            "object.json": '{\n"id": 1}',
            "numbers.json": "[1,\n2]",
        }
    )
    assert found.texts["a.json"] == '{"id": 1.10, "t": "a\\nb"}\n{"more": [1]}\n'
    assert found.texts["numbers.json"] == "[1,\n2]"
    columns = {name: each.table.columns for name, each in found.documents.items() if each.table}
    assert columns == {"a.json": ("id", "t", "more"), "b.JSONL": ("id", "t")}


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (7, "000", "007"),
        (7.0, "General", "7"),
        (0.1 + 0.2, "General", "0.3"),
        (2.675, "0.00", "2.68"),
        (0.125, "0.0%", "12.5%"),
        (1234567.5, '"$"#,##0.00', "$1,234,567.50"),
        (-1234, "#,##0_);[Red]\\(#,##0\\)", "(1,234)"),
        (-5, "0.00\\ [$€-407]", "-5.00 €"),
        (5551234, "000\\-0000", "555-1234"),
        (1500, "0.00E+00", "1500"),
        (True, "General", "TRUE"),
        ("a_x000D_\nb", "@", "a\r\nb"),
        (datetime(2024, 2, 1), "mm-dd-yy", "2024-02-01"),
        (datetime(2024, 2, 1, 15, 4), "dd/mm/yyyy\\ h:mm AM/PM", "01/02/2024 3:04 PM"),
        (date(2024, 2, 1), "[$-409]mmmm d, yyyy;@", "February 1, 2024"),
        (time(0, 4, 5), "mm:ss", "04:05"),
        (timedelta(hours=26, minutes=3), "[h]:mm", "26:03"),
        (timedelta(minutes=-30), "[h]:mm:ss", "-0:30:00"),
    ],
)
def test_a_cell_is_the_text_that_its_user_sees(value, code, text):
    assert shown(value, code) == text


def test_each_visible_sheet_is_a_table(read):
    book = openpyxl.Workbook()
    for row in (["Tickets"], [], ["id", "text"], [7, "two\nlines"], [], [8, "=1+1"]):
        book.active.append(row)
    book.active["A4"].number_format = "000"
    book.create_sheet("Costs").append(["usd"])
    book.create_sheet("Empty")
    book.create_sheet("Lookup").append(["code"])
    book["Lookup"].sheet_state = "hidden"
    book.save("b.XLSX")
    found = read()
    assert list(found.documents) == ["b.XLSX#Sheet", "b.XLSX#Costs", "good.txt"]
    table = found.documents["b.XLSX#Sheet"].table
    assert table.columns == ("id", "text")
    assert records(found.texts["b.XLSX#Sheet"], table) == [["007", "two\nlines"], ["8", ""]]
    assert "1 of its formulas have no saved result" in found.gaps["b.XLSX"]
