"""The calls for asyncio."""

import asyncio
import threading

import pytest

import frlm
from tests.support.model_server import Answer, model_server


@pytest.fixture
def server(tmp_path, monkeypatch):
    def script(request):
        text = request.prompt.rpartition("\n\n")[2]
        return Answer(hang=True) if text == "hang" else "yes" if "invoice" in text else "no"

    monkeypatch.setenv("FRLM_HOME", str(tmp_path / "home"))
    with model_server(script) as server:
        yield server


def test_cancelling_under_asyncio_stops_the_run(server):
    async def main():
        given = {"labels": "yes,no", "model": server.spec()}
        hung = asyncio.create_task(frlm.aask("Billing?", text="hang", **given))
        while not server.requests:
            await asyncio.sleep(0.02)
        hung.cancel()
        with pytest.raises(asyncio.CancelledError):
            await hung
        assert "frlm" not in [thread.name for thread in threading.enumerate()]
        return await frlm.aask("Billing?", text="invoice", **given)

    assert asyncio.run(main()).answer["counts"] == {"yes": 1, "no": 0}
