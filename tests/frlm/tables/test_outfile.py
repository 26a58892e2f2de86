import csv
import json

import openpyxl
import pytest

from frlm.tables import formats
from frlm.tables.outfile import OutFile
from frlm_protocol.errors import StorageError, UsageError

ODD = ["007", "=1+1", "-5", "@x", 'é, "q"\nmore', "<r><b></r>", " a ", "http://x.example/"]


@pytest.fixture
def out(tmp_path):
    opened = []

    def open_out(name):
        opened.append(OutFile(tmp_path / name))
        return opened[-1]

    yield open_out
    for each in opened:
        each.close()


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
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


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
    assert len(file.partial.read_text().splitlines()) == len(ODD)
    file.finish()
    sheets = openpyxl.load_workbook(tmp_path / "t.xlsx").worksheets
    cells = [cell for sheet in sheets for [cell] in sheet.iter_rows()]
    assert [cell.value for cell in cells] == ["a", *ODD[:5], "a", *ODD[5:]]
    assert {cell.data_type for cell in cells} == {"s"}
    assert not file.partial.exists()


def test_a_cell_too_long_for_excel_is_not_cut(out, tmp_path):
    file = out("t.xlsx")
    file.put(0, lines({"a": "x" * 40_000}))
    with pytest.raises(StorageError, match="40,000 characters"):
        file.finish()
    assert list(tmp_path.iterdir()) == [file.partial]


def test_refusals(out, tmp_path):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "in.csv").write_text("a\n")
    (tmp_path / "link.csv").symlink_to("in.csv")
    for name, why in [("t.txt", ".jsonl"), ("no/t.csv", "No such"), ("folder.csv", "directory")]:
        with pytest.raises(UsageError, match=why):
            out(name)
    with pytest.raises(UsageError, match="overwrite the input"):
        out("link.csv").refuse_inputs([tmp_path / "in.csv"])
