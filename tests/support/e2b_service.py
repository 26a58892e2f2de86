"""A stand-in for E2B on loopback, with the routes and fields that E2B's SDK has.

A machine is a folder and its processes, which run for real. A template is a Python that has only
the packages which its build names. The stand-in cuts no network: it notes what was asked for.
"""

import base64
import json
import os
import secrets
import selectors
import shutil
import struct
import subprocess
import sys
import sysconfig
import threading
import time
import venv
from contextlib import contextmanager, suppress
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import psutil

from frlm_worker.pods.staging import _with_requirements

KEY = "e2b_" + "0" * 40
_END_OF_STREAM = 2


class Machine:
    def __init__(self, folder, asked):
        self.folder, self.asked, self.token = folder, asked, secrets.token_hex()
        self.ends_at = time.monotonic() + asked["timeout"]
        self.processes, self.received = {}, b""
        (folder / "tmp").mkdir(parents=True)

    def kill(self):
        self.ends_at = 0
        for process in self.processes.values():
            with suppress(psutil.NoSuchProcess):
                for each in [
                    psutil.Process(process.pid),
                    *psutil.Process(process.pid).children(True),
                ]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()


class Service(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.templates, self.machines = folder, {}, {}
        self.builds = self.refusals = 0  # the latter: machines that are yet to be refused
        url = f"http://127.0.0.1:{self.server_port}"
        self.variables = {"E2B_API_KEY": KEY, "E2B_API_URL": url, "E2B_SANDBOX_URL": url}

    def running(self):
        return [each for each in list(self.machines.values()) if each.ends_at]

    def service_actions(self):
        for machine in self.running():
            if time.monotonic() > machine.ends_at:
                machine.kill()

    def build(self, name, asked):
        assert asked["fromImage"].startswith("python:{}.{}".format(*sys.version_info))
        (step,) = asked["steps"]
        names = [word.partition("==")[0] for word in step["args"][0].split() if "==" in word]
        venv.create(folder := self.folder / name, symlinks=True)
        site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        for distribution in _with_requirements(names):
            for file in distribution.files:
                if not {"..", "tests"} & set(file.parts) and file.locate().exists():
                    (site / file).parent.mkdir(parents=True, exist_ok=True)
                    try:
                        os.link(file.locate(), site / file)
                    except OSError:
                        shutil.copy2(file.locate(), site / file)
        self.templates[name], self.builds = folder, self.builds + 1


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def route(self):
        body, url = self.read_body(), urlsplit(self.path)
        if name := self.headers["E2b-Sandbox-Id"]:
            self.in_machine(self.server.machines[name], url, body)
        elif self.headers["X-API-KEY"] != KEY:
            self.fail(401, "Invalid API key")
        else:
            self.control(self.command, url.path.split("/")[1:], json.loads(body or "{}"))

    do_GET = do_POST = do_DELETE = route

    def control(self, method, path, asked):
        service = self.server
        match method, *path:
            case "GET", "templates", "aliases", name if name in service.templates:
                self.answer(200, {"templateID": name, "public": False})
            case "POST", "v3", "templates":
                lists = {"names": [asked["name"]], "tags": [], "aliases": []}
                ids = {"templateID": asked["name"], "buildID": "1"}
                self.answer(202, {**ids, "public": False, **lists})
            case "POST", "v2", "templates", name, "builds", _:
                service.build(name, asked)
                self.answer(202)
            case "GET", "templates", name, "builds", build, "status":
                logs = {"logs": [], "logEntries": []}
                self.answer(200, {"templateID": name, "buildID": build, "status": "ready", **logs})
            case "POST", "v2", "sandboxes" if service.refusals:
                service.refusals -= 1
                self.fail(500, "Failed to place sandbox")
            case "POST", "v2", "sandboxes" if asked["templateID"] in service.templates:
                name = secrets.token_hex(8)
                machine = service.machines[name] = Machine(service.folder / name, asked)
                about = {"templateID": asked["templateID"], "sandboxID": name, "clientID": "1"}
                self.answer(
                    201, {**about, "envdVersion": "0.6.4", "envdAccessToken": machine.token}
                )
            case "POST", "sandboxes", name, "timeout" if service.machines[name].ends_at:
                service.machines[name].ends_at = time.monotonic() + asked["timeout"]
                self.answer(204)
            case "DELETE", "sandboxes", name if service.machines[name].ends_at:
                service.machines[name].kill()
                self.answer(204)
            case _:
                self.fail(404, "Not found")

    def in_machine(self, machine, url, body):
        if not machine.ends_at:
            self.fail(502, "The sandbox was not found")
        elif self.headers["X-Access-Token"] != machine.token:
            self.fail(401, "unauthorized access")
        elif url.path == "/files":
            (path,) = parse_qs(url.query)["path"]
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            (part,) = message_from_bytes(head + body).get_payload()
            (machine.folder / path[1:]).write_bytes(part.get_payload(decode=True))
            self.answer(200, [{"name": Path(path).name, "type": "file", "path": path}])
        elif url.path == "/process.Process/Start":
            self.start(machine, json.loads(body[5:]))
        elif url.path == "/process.Process/SendInput":
            asked = json.loads(body)
            machine.received += (data := base64.b64decode(asked["input"]["stdin"]))
            with suppress(BrokenPipeError, ValueError):
                (stdin := machine.processes[asked["process"]["pid"]].stdin).write(data)
                stdin.flush()
            self.answer(200, {})
        else:
            self.answer(204 if url.path == "/health" else 404)

    def start(self, machine, asked):
        python = self.server.templates[machine.asked["templateID"]] / "bin"
        (machine.folder / ".profile").write_text(f"PATH={python}:/usr/bin:/bin")
        words = [
            each.replace(" /tmp/", f" {machine.folder}/tmp/") for each in asked["process"]["args"]
        ]
        with subprocess.Popen(
            [asked["process"]["cmd"], *words],
            stdin=subprocess.PIPE if asked.get("stdin") else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=machine.folder,
            env={"HOME": str(machine.folder), "TMPDIR": str(machine.folder / "tmp")},
        ) as process:
            machine.processes[process.pid], self.close_connection = process, True
            with suppress(ConnectionError):
                self.stream(machine, process)
            machine.kill()
            with suppress(BrokenPipeError):
                process.stdin.close()

    def stream(self, machine, process):
        self.send_response(200)
        self.send_header("Content-Type", "application/connect+json")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.envelope({"event": {"start": {"pid": process.pid}}})
        with selectors.DefaultSelector() as selector:
            for name in ("stdout", "stderr"):
                selector.register(getattr(process, name), selectors.EVENT_READ, name)
            while selector.get_map():
                for key, _ in selector.select():
                    if data := os.read(key.fd, 32 * 1024):
                        text = base64.b64encode(data).decode()
                        self.envelope({"event": {"data": {key.data: text}}})
                    else:
                        selector.unregister(key.fd)
        if machine.ends_at:  # one that was killed just drops its connections
            self.envelope({"event": {"end": {"exitCode": process.wait(), "exited": True}}})
            self.envelope({}, _END_OF_STREAM)
            self.wfile.write(b"0\r\n\r\n")

    def envelope(self, message, flags=0):
        data = struct.pack(">BI", flags, len(text := json.dumps(message).encode())) + text
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def fail(self, status, message):
        self.answer(status, {"code": status, "message": message})

    def answer(self, status, value=None):
        data = b"" if value is None else json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


@contextmanager
def e2b_service(folder):
    with Service(folder) as service:
        threading.Thread(target=service.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield service
        finally:
            service.shutdown()
            for machine in service.running():
                machine.kill()
