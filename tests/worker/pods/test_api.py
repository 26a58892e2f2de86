"""What firecracker-python really sends for each of our requests, against both specifications."""

import json
import re
import socketserver
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import jsonschema
import pytest
import yaml

from frlm_protocol.errors import SandboxError
from frlm_worker.pods import api

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="pods need Linux")

FIXED = [each for each in vars(api).values() if isinstance(each, api.Request)]


@contextmanager
def api_socket(jail, fault=None):
    received = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append((self.command.lower(), self.path, body))
            self.send_response_only(400 if fault else 204)
            self.end_headers()
            if fault:
                self.wfile.write(json.dumps({"fault_message": fault}).encode())

        do_PUT = do_PATCH = answer

    with (
        api.short_path(jail, api.API_SOCKET) as path,
        socketserver.UnixStreamServer(path, Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield received
        finally:
            server.shutdown()


@pytest.mark.parametrize("version", ["1.12.1", "1.16.1"])
async def test_every_request_agrees_with_the_specification(test_data, tmp_path, version):
    spec = yaml.safe_load((test_data / "specs" / f"firecracker-{version}.yaml").read_text())
    for definition in spec["definitions"].values():
        if "properties" in definition:  # Firecracker refuses a field that it does not know
            definition["additionalProperties"] = False
    requests = [*api.boot(2**30), *FIXED]
    with api_socket(tmp_path) as received:
        await api.send(tmp_path, requests)
    assert len(received) == len(requests) == 10
    for method, path, body in received:
        assert not re.match("/network|/mmds", path)
        operation = spec["paths"][re.sub(r"^/drives/\w+$", "/drives/{drive_id}", path)][method]
        (schema,) = [each["schema"] for each in operation["parameters"] if each["in"] == "body"]
        jsonschema.Draft4Validator({**schema, "definitions": spec["definitions"]}).validate(body)


async def test_a_refusal_is_passed_on_from_a_jail_of_any_name(tmp_path, capsys):
    jail = tmp_path / ("Long Name " * 20)
    jail.mkdir()
    with api_socket(jail, fault="no such kernel") as received:
        with pytest.raises(SandboxError, match="no such kernel"):
            await api.send(jail, api.boot(2**30))
        assert len(received) == 1
    assert not capsys.readouterr().out
