"""Tables as people save them, read as a program's `rows()` reads them."""

import csv
import io
import random

import pytest

from frlm_protocol import records
from frlm_protocol.contexts import Table


def table(cells, delimiter=","):
    rows = [["id", "text", "cost"], *([str(n), cells.get(n, "fine"), "5"] for n in range(1000))]
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize(
    "cells",
    [
        {3: '"never closed'},
        {3: '"one', 403: '"two'},
        {3: '"Big" sale', 999: '"'},
        {0: '"a', 1: '"b'},
    ],
)
def test_a_stray_quote_is_text_and_costs_no_row(read, capsys, delimiter, cells):
    found = read({"t.csv": table(cells, delimiter)})
    assert [row["text"] for row in found.rows("t.csv")] == [
        cells.get(n, "fine") for n in range(1000)
    ]
    assert not found.gaps
    assert f"t.csv:{min(cells) + 2}" in capsys.readouterr().err


def test_a_stray_nul_does_not_make_a_file_binary(read):
    assert len(read({"t.csv": table({0: "padded\0"})}).rows("t.csv")) == 1000


def test_a_sound_cell_of_several_lines_is_read_after_a_stray_quote(read):
    rows = read({"t.csv": table({3: '"open', 9: '"two\nlines, here" '})}).rows("t.csv")
    assert (len(rows), rows[9]["text"], rows[10].lines) == (1000, "two\nlines, here", (13, 13))


@pytest.mark.parametrize(
    ("cells", "why"),
    [
        ({3: '"open', 403: 'a disk of 5"'}, "lines that look like rows"),
        ({3: '"He said\n"no" to it"'}, "opens a quote and does not close it"),
    ],
)
def test_quotes_that_leave_the_rows_in_doubt_are_a_gap_with_the_line(read, cells, why):
    found = read({"t.csv": table(cells)})
    found.rows("t.csv")
    assert [(what.split()[0], why in said) for what, said in found.gaps.items()] == [
        ("t.csv:5", True)
    ]


def test_sound_text_gives_what_pythons_reader_gives_in_any_blocks():
    draw = random.Random(0)
    rows = [["".join(draw.choices('a ,"\r\né', k=5)) for _ in range(3)] for _ in range(500)]
    csv.writer(text := io.StringIO()).writerows(rows)
    data = text.getvalue().encode()
    lines = records.lines_of(data[at : at + 3] for at in range(0, len(data), 3))
    found = records.delimited(lines, Table(("a", "b", "c"), ",", is_checked=True))
    assert [each.cells for each in found] == rows


def test_a_quote_that_stays_open_is_not_held_for_ever(monkeypatch):
    monkeypatch.setattr(records, "MAX_OPEN_QUOTE_CHARS", 100)
    lines = iter(['"a,b\n', *["c,d\n"] * 1000])
    first = next(records.delimited(lines, Table(("a", "b"), ",", is_checked=True)))
    assert (first.cells, len(list(lines)) > 900) == (['"a', "b"], True)


ELM, OAK = {"shop": "Elm", "n": "1"}, {"shop": "Oak", "n": "2"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", 'shop, n\n"Elm", 1\nOak, "2"\n'),
        ("t.csv", "shop | n\nElm  | 1\nOak  | 2\n"),
        ("t.csv", "shop,n\rElm,1\rOak,2\r"),
        ("t.csv", "```csv\nshop,n\nElm,1\nOak,2\n```\n"),
        ("t.csv", "shop,n\nElm,1\n\ufeffShop,N\nOak,2\n"),
        ("t.csv", "shop,n\nElm,1\nOak,2\n\nSource: the tills of both shops\n"),
        ("t.jsonl", '```jsonl\n{"shop": "Elm", "n": 1}\n{"shop": "Oak", "n": 2}\n```\n'),
        ("t.jsonl", '[\n{"shop": "Elm", "n": 1},\n{"shop": "Oak", "n": 2,}\n]\n'),
        ("t.jsonl", '# shops\n{"shop": "Elm", "n": 1}\n{"shop": "Oak", "n": 2}\n'),
        ("t.jsonl", '[{"shop": "Elm", "n": 1}, {"shop": "Oak", "n": 2}]\n'),
        ("t.jsonl", '[\n {\n  "shop": "Elm", "n": 1\n },\n {"shop": "Oak", "n": 2}\n]'),
        ("t.json", '{"shop": "Elm", "n": 1}\n{"shop": "Oak", "n": 2}\n'),
        ("t.json", '[{"shop": "Elm", "n": 1,},\n{"shop": "Oak", "n": 2},\n]'),
    ],
)
def test_another_spelling_gives_the_same_records(read, name, text):
    found = read({name: text})
    assert (found.rows(name), found.gaps) == ([ELM, OAK], {})


def test_loose_json_costs_no_field_and_changes_no_string(read):
    line = r'{"a": NaN, "b": -Infinity, "c": "NaN,} \\ud83d \ud83d\ude00 \ud83d"}'
    assert read({"t.jsonl": line}).rows("t.jsonl") == [
        {"a": "NaN", "b": "-Infinity", "c": "NaN,} \\ud83d \U0001f600 \ufffd"}
    ]


def test_a_first_line_may_be_longer_than_the_sample(read):
    line = f'{{"text": "{"x" * 2**21}", "id": 1}}\n'
    assert read({"t.jsonl": line}).documents["t.jsonl"].table.columns == ("text", "id")


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("shop,Sales,,Costs,\n,Q1,Q2,Q1,Q2", "shop|Sales Q1|Sales Q2|Costs Q1|Costs Q2"),
        (
            ",Sales,Sales,Costs,Costs\nshop,2023,2024,2023,2024",
            "shop|Sales 2023|Sales 2024|Costs 2023|Costs 2024",
        ),
        ("Report\n\nshop,Sales,,,tax\n,a,b,c,", "shop|Sales a|Sales b|Sales c|tax"),
        ("shop,A,,B,\n,x,,x,\n,p,q,p,q", "shop|A x p|A x q|B x p|B x q"),
    ],
)
def test_a_header_of_several_rows_names_each_column(read, header, columns):
    rows = read({"t.csv": f"{header}\nElm,1,2,3,4\nOak,5,6,7,8\n"}).rows("t.csv")
    assert ("|".join(rows[0]), [row["shop"] for row in rows]) == (columns, ["Elm", "Oak"])


@pytest.mark.parametrize("above", ["Fine,ok\n\nGood,ok\n", "It works well,ok\nIt works too,ok\n"])
def test_a_last_record_with_only_its_first_cell_is_no_note(read, above):
    text = f"text,label\n{above}\nIt broke on the very first day,\n"
    assert len(read({"t.csv": text}).rows("t.csv")) == 3


def test_a_second_table_in_a_csv_file_is_a_gap(read):
    found = read({"t.csv": "shop,n\nElm,1\nOak,2\n\nstaff,hours\nKim,38\n"})
    found.rows("t.csv")
    assert "header of a second table" in found.gaps["t.csv:5"]


def test_lines_that_end_in_cr_are_lines_and_a_progress_bar_is_not(read):
    texts = read({"a.txt": "one\rtwo\r\nthree\r", "b.log": "start\n1%\r2%\n"}).texts
    assert (texts["a.txt"], texts["b.log"]) == ("one\ntwo\r\nthree\n", "start\n1%\r2%\n")
