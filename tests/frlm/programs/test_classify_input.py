"""What the built-in classify program says about its input."""

from datetime import datetime, time, timedelta

import openpyxl
import xlsxwriter

from frlm_worker.runtime.matching import MAX_LINE_BYTES, MAX_MATCHED_CHARS
from tests.support.model_server import model_server


async def test_more_lines_than_classify_holds_get_one_line_of_advice(local):
    line = "x" * 2**20 + "\n"
    (log := local.folder / "app.log").write_text(line * (MAX_MATCHED_CHARS // 2**20 + 1))
    with model_server() as server:
        result = await local.ask("Level?", log, labels="info,error", model=server.spec())
    log.unlink()
    assert result.status == "failed"
    assert result.error.startswith("there are too many lines to hold; name fewer files")


async def test_rows_from_a_second_sheet_are_not_counted_unannounced(local):
    with xlsxwriter.Workbook(path := local.folder / "t.xlsx") as book:
        book.add_worksheet("Extra").write_column(0, 0, ["About", "Exported today"])
        book.add_worksheet("Data").write_column(0, 0, ["body", "it broke", "it crashed"])
    events = []
    with model_server(lambda request: "bug") as server:
        await local.ask("Team?", path, labels="bug,x", model=server.spec(), on_event=events.append)
    assert "t.xlsx#Extra has the fewest, 1" in repr(events)


async def test_one_huge_line_is_not_called_too_many_lines(local):
    (log := local.folder / "app.log").write_text("x" * (MAX_LINE_BYTES + 2**20))
    with model_server() as server:
        result = await local.ask("Level?", log, labels="info,error", model=server.spec())
    log.unlink()
    assert result.error.endswith("has a line of over 67,108,864 bytes; split it into lines")


async def test_a_workbook_comes_back_with_its_values_and_formats(local):
    codes = ["000", '"$"#,##0.00', "dd/mm/yyyy", "h:mm", "[h]:mm", "General", "@", "@"]
    rest = [datetime(2024, 2, 1, 9), time(9, 30), timedelta(hours=26), True, "007", "=1+1"]
    rows = [[7, 2.675, *rest], [7, 2.681, *rest], [8, "n/a", *rest]]  # two look the same
    options = {"strings_to_formulas": False}
    with xlsxwriter.Workbook(path := local.folder / "t.xlsx", options) as book:
        book.add_worksheet("Notes").write_column(0, 0, ["Support export", "Made in April"])
        sheet = book.add_worksheet("Data")
        sheet.write_row(0, 0, ["id", "Cost", "day", "at", "took", "paid", "code", "body"])
        for number, row in enumerate(rows, 1):
            for column, (value, code) in enumerate(zip(row, codes, strict=True)):
                sheet.write(number, column, value, book.add_format({"num_format": code}))
    with model_server(lambda request: "bug") as server:
        out = local.folder / "out.xlsx"
        result = await local.ask("Team?", path, labels="bug,x", model=server.spec(), out=out)
    assert (result.status, result.answer["rows"], result.answer["empty"]) == ("complete", 3, 0)
    _, *written = openpyxl.load_workbook(out).active.iter_rows(max_col=len(codes))
    assert [[cell.value for cell in row] for row in written] == rows
    assert [cell.number_format for cell in written[0]] == codes
    assert written[0][-1].data_type == "s"
