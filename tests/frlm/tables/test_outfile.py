import csv
import json
from contextlib import ExitStack

import openpyxl
import pytest

from frlm.outputs import records
from frlm.tables import formats
from frlm.tables.outfile import OutFile
from frlm_protocol.csv_cells import as_text
from frlm_protocol.errors import StorageError, UsageError

ODD = ["007", "=1+1", "-5", "@x", 'é, "q"\nmore', "<r><b></r>", " a ", "http://x.example/"]


@pytest.fixture
def out(tmp_path, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(OutFile(tmp_path / name, home))


def lines(*rows):
    return [json.dumps(row).encode() for row in rows]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_csv_opens_in_excel_and_holds_no_formula(out, tmp_path):
    out("t.csv").put(0, lines(*({"=h": cell} for cell in ODD)))
    assert (tmp_path / "t.csv").read_bytes().startswith(b"\xef\xbb\xbf'=h\r\n")
    cells = [cell for [cell] in read_csv(tmp_path / "t.csv")[1:]]
    assert cells == ["007", "'=1+1", "-5", "'@x", *ODD[4:]]


def test_a_late_column_loses_nothing(out, tmp_path):
    file = out("t.csv")
    file.put(0, lines({"a": 1}))
    file.put(1, lines({"b": [1, None], "a": None}))
    file.put(2, lines({"b": True}))
    expected = [["a", "b"], ["1", ""], ["", "[1, null]"], ["", "true"]]
    assert read_csv(tmp_path / "t.csv") == expected
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["t.csv"]


def test_new_columns_do_not_have_the_file_written_again_each_time(out, tmp_path, monkeypatch):
    encoded, csv_rows = [], formats.csv_rows
    monkeypatch.setattr(
        formats, "csv_rows", lambda c, rows: encoded.extend(rows) or csv_rows(c, rows)
    )
    file = out("t.csv")
    for number in range(200):
        file.put(number, lines({"text": "x" * 20_000, f"c{number}": number}))
    file.finish()
    assert len(encoded) < 5 * 200
    header, *rows = read_csv(tmp_path / "t.csv")
    assert [row[header.index(f"c{n}")] for n, row in enumerate(rows)] == [*map(str, range(200))]
    assert {len(row) for row in rows} == {201}


FIGURES = [
    *("+44 20 7946 0000", "+1 (555) 010-0100", "+1-555-010-0100 ext. 12", "+49 (0)30/1234"),
    *("-$5.00", "+$1,200", "-1.234,56 €", "-5.00 USD", "-USD 5", "-R$ 5,00", "-US$5.00"),
    *("-1'000.50", "-5%", "-.5", "-1.5e-3", "-3 °C", "-5 zł", "-05:00", " -5", "-", "--"),
]
FORMULAS = [
    *("=1", "=1+1", "-2+3", "-1*2", "+A1", "-A$1", "-SUM(1)", "-SUM (1)", "-1-SUM(1)", "@SUM(1)"),
    *(
        "+1 SUM(1)",
        "-1+cmd|' /C calc'!A0",
        "+cmd|x!A0",
        "\t-5",
        " =1",
        "\uff1d1",
        "-5\n=1",
        "- item",
    ),
]


def test_figures_pass_and_formulas_do_not():
    assert [cell for cell in FIGURES if as_text(cell) != cell] == []
    assert [cell for cell in FORMULAS if as_text(cell) != f"'{cell}"] == []


def test_only_so_many_outputs_are_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORDS", 3)
    for number in range(5):
        with OutFile(tmp_path / f"{number}.csv", tmp_path) as file:
            file.finish()
    assert len(list((tmp_path / "outputs").iterdir())) == 3
    with OutFile(tmp_path / "4.csv", tmp_path) as file:
        assert file.output.own_content()


@pytest.mark.parametrize(
    ("name", "text"), [("t.csv", "\ufeffa\n1\n3\n"), ("t.jsonl", '{"a": 1}\n{"a": 3}\n')]
)
def test_later_rows_take_the_place_of_earlier_ones(out, tmp_path, name, text):
    file = out(name)
    file.put(0, lines({"a": 1}, {"gone": 2}, {"a": 2}))
    file.put(1, lines({"a": 3}))
    assert (tmp_path / name).read_text(encoding="utf-8") == text


def test_a_workbook_keeps_each_cell_as_text(out, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_SHEET_ROWS", 6)
    file = out("t.xlsx")
    file.put(0, lines(*({"a": cell} for cell in ODD)))
    assert len(file.live.path.read_text().splitlines()) == len(ODD)
    file.finish()
    sheets = openpyxl.load_workbook(tmp_path / "t.xlsx").worksheets
    cells = [cell for sheet in sheets for [cell] in sheet.iter_rows()]
    assert [cell.value for cell in cells] == ["a", *ODD[:5], "a", *ODD[5:]]
    assert {cell.data_type for cell in cells} == {"s"}
    assert not file.live.path.exists()


def test_a_cell_too_long_for_excel_is_not_cut(out, tmp_path):
    file = out("t.xlsx")
    file.put(0, lines({"a": "x" * 40_000}))
    with pytest.raises(StorageError, match="40,000 characters"):
        file.finish()
    assert list(tmp_path.glob("[!.]*")) == [file.live.path]


def test_refusals(out, tmp_path):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "in.csv").write_text("a\n")
    (tmp_path / "link.csv").symlink_to("in.csv")
    for name, why in [
        ("t.txt", ".jsonl"),
        ("no/t.csv", "No such"),
        ("folder.csv", "not a regular"),
    ]:
        with pytest.raises(UsageError, match=why):
            out(name)
    with pytest.raises(UsageError, match="overwrite the input"):
        out("link.csv").check([tmp_path / "in.csv"])


def test_only_cells_that_are_sure_to_be_the_users_own_get_their_types(out, tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "cost"], ["a", 1.234], ["b", 1.231], ["c", 5]):
        book.active.append(row)
        book.active.cell(book.active.max_row, 2).number_format = "0.00"
    book.save(tmp_path / "in.xlsx")
    file = out("t.xlsx")
    file.sources = [str(tmp_path / "in.xlsx"), "gone.xlsx"]
    pairs = [("b", "1.23"), ("A", "1.23"), ("C", "5.00"), ("c", "6.00"), ("n", 2.5), ("m", 10**16)]
    file.put(0, lines(*({"id": id, "cost": cost} for id, cost in pairs)))
    file.finish()
    _, *rows = openpyxl.load_workbook(tmp_path / "t.xlsx").active.values
    assert [cost for _, cost in rows] == [1.231, "1.23", 5, "6.00", 2.5, str(10**16)]
    assert file.untyped == ["gone.xlsx"]
