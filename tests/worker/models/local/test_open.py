"""Opening a model as a user does: from a folder, and from a hub on loopback."""

import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
import trio

from frlm_protocol.calls import Kind, Request
from frlm_protocol.errors import ModelError, UsageError
from frlm_worker.models.backend import ModelOptions, ModelSpec
from frlm_worker.models.local import open_backend
from frlm_worker.models.local.cache import locate
from frlm_worker.models.local.manifest import GRAPH_FILE
from tests.support.tiny_model import LLAMA, write_model

CHOICE = Request("which", labels=("a", "b"), max_tokens=4)


def opened(name, **options):
    return open_backend(ModelSpec("local", str(name)), ModelOptions(**options))


async def choose(name, **options):
    async with opened(name, **options) as backend:
        return await backend.complete(CHOICE)


@pytest.fixture
def hub(tmp_path, model_cache, monkeypatch):
    """Serves tmp_path/tiny as me/tiny. While `flowing` is clear, the weights stall."""
    write_model(tmp_path / "tiny")

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = tmp_path / "tiny" / self.path.rpartition("/")[2]
            server.asked.append(path.name)
            found = self.path.startswith("/me/tiny/") and path.is_file()
            body = path.read_bytes() if found else b""
            self.send_response(200 if found else 404)
            self.send_header("X-Repo-Commit", "c" * 40)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            body = self.do_HEAD()
            if not self.path.endswith(".safetensors") or server.flowing.is_set():
                self.wfile.write(body)
            else:
                server.flowing.wait()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.flowing = [], threading.Event()
        server.flowing.set()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.flowing.set()
        server.shutdown()


async def test_two_at_once_download_and_convert_once_and_later_ones_ask_nothing(hub, capfd):
    progress = []
    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(lambda: choose("me/tiny", on_progress=lambda *p: progress.append(p)))
    assert progress.count(("Converting me/tiny", 3, 3)) == 1
    assert any(what == "Downloading me/tiny" and done == total for what, done, total in progress)
    assert capfd.readouterr() == ("", "")
    hub.asked.clear()
    assert (await choose("me/tiny")).text in CHOICE.labels
    assert hub.asked == []


async def test_cancelling_a_stalled_download_ends_it_and_builds_nothing(hub):
    hub.flowing.clear()
    before = psutil.Process().children()
    with trio.CancelScope() as scope:
        await choose("me/tiny", on_progress=lambda *progress: scope.cancel())
    assert scope.cancelled_caught
    assert set(psutil.Process().children()) <= set(before)
    assert not locate("me/tiny")[1].exists()


async def test_an_unsupported_model_is_refused_before_its_weights_are_asked_for(hub, tmp_path):
    (tmp_path / "tiny/config.json").write_text(json.dumps(LLAMA | {"model_type": "mamba"}))
    with pytest.raises(ModelError, match="local:me/tiny: its model_type is 'mamba'"):
        await choose("me/tiny")
    assert not any("safetensors" in name for name in hub.asked)


async def test_a_missing_repository(hub):
    with pytest.raises(ModelError, match="no such model"):
        await choose("me/other")


async def test_being_offline(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(ModelError, match=r"\A.*check the name and the connection.*\Z"):
        await choose("me/tiny")


async def test_damaged_weights_give_one_line_and_leave_nothing(tmp_path, model_cache):
    write_model(tmp_path / "tiny")
    (tmp_path / "tiny/model.safetensors").write_text("version https://git-lfs")
    with pytest.raises(ModelError, match=r"\Acannot use local:.*header.*\Z"):
        await choose(tmp_path / "tiny")
    assert [path.name for path in model_cache.glob("*/*/*")] in ([], ["lock"])


async def test_what_names_no_model(tmp_path):
    with pytest.raises(UsageError, match="neither a folder nor"):
        await choose(tmp_path / "missing")
    with pytest.raises(UsageError, match=r"has no config\.json"):
        await choose(tmp_path)


def test_changed_weights_replace_the_old_build(build_tiny):
    old, _ = build_tiny(seed=0)
    new, _ = build_tiny(seed=1, shards=2)
    assert new.exists() and not old.exists()


async def test_the_window(build_tiny, tmp_path):
    build_tiny()
    async with opened(tmp_path / "tiny") as backend:
        assert (backend.info.window_tokens, backend.info.identity[-9:]) == (8192, "tiny:int8")
    async with opened(tmp_path / "tiny", window_tokens=10) as backend:
        assert (await backend.complete(CHOICE)).kind is Kind.TOO_LONG
    with pytest.raises(UsageError, match="at most 20,000"):
        await choose(tmp_path / "tiny", window_tokens=20_001)


def test_opening_a_built_model_imports_nothing_heavy(build_tiny, tmp_path):
    build_tiny()
    script = """
import sys, trio
from frlm_worker.models.backend import ModelOptions, ModelSpec
from frlm_worker.models.local import open_backend
async def main():
    async with open_backend(ModelSpec("local", sys.argv[1]), ModelOptions()):
        print(*sys.modules)
trio.run(main)
"""
    modules = subprocess.check_output([sys.executable, "-c", script, tmp_path / "tiny"], text=True)
    assert not {"huggingface_hub", "onnx", "onnxruntime", "numpy"} & set(modules.split())


async def test_a_dead_engine_fails_its_calls_and_the_next_call_starts_another(build_tiny, tmp_path):
    graph = build_tiny()[0] / GRAPH_FILE
    whole = graph.read_bytes()
    graph.write_bytes(b"damaged")
    outcomes = []

    async def call():
        outcomes.append(await backend.complete(CHOICE))

    async with opened(tmp_path / "tiny") as backend:
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(call)
        assert [outcome.kind for outcome in outcomes] == [Kind.BROKEN] * 3
        graph.write_bytes(whole)
        assert (await backend.complete(CHOICE)).text in CHOICE.labels
    assert (await backend.complete(CHOICE)).kind is Kind.BROKEN


async def test_a_template_cannot_leave_its_sandbox(build_tiny, tmp_path):
    build_tiny(template="{{ messages.__class__.__mro__ }}")
    failure = await choose(tmp_path / "tiny")
    assert failure.kind is Kind.REFUSED
    assert "unsafe" in failure.message
