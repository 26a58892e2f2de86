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
