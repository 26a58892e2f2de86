"""What the built-in classify program says about its input."""

import xlsxwriter

from frlm_worker.runtime.matching import MAX_MATCHED_CHARS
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
