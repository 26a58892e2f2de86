from frlm_protocol.contexts import MAX_WHOLE_BYTES
from tests.support.model_server import model_server


async def test_logs_too_large_to_index_are_grepped_for_rare_words(local):
    usual = b"INFO volume 3 is healthy " + b"." * 998 + b"\n"
    count = MAX_WHOLE_BYTES // len(usual)
    with (log := local.folder / "app.log").open("wb") as file:
        file.writelines([usual] * count)
        file.write(b"ERROR volume 17 exceeded its Quota\n")
    try:
        with model_server(lambda request: "Volume 17 [P1]") as server:
            result = await local.ask("Which volume exceeded a quota?", log, model=server.spec())
    finally:
        log.unlink()
    assert result.answer == "Volume 17"
    assert [source.lines[0] for source in result.sources] == [count + 1]
    assert "healthy" not in server.requests[0].prompt
