"""Runs each shell and Python block of the manual, unless it is listed here with a reason.

Scripted servers stand in for every model, and each address becomes a free port on loopback.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

from tests.support.cli import Machine
from tests.support.dialects import Ollama
from tests.support.manual import ROOT, blocks
from tests.support.model_server import model_server
from tests.support.ports import free_port
from tests.support.relays import shared_relay
from tests.support.roots import cell

# A block that holds one of these is only parsed.
NOT_RUN = {
    "scripts/": "installs into the checkout, or runs this suite",
    "uv tool install": "tests/e2e/test_install.py installs",
    "frlm service": "changes the user's services; see tests/frlm/machine",
    "frlm cluster ray": "needs Ray; see tests/e2e/test_ray.py",
    "docker compose": "needs a container engine",
    "export FRLM_API_KEYS": "only sets a variable, for servers that are made up",
    "--workspace": "needs a git repository and user namespaces",
    "frlm console": "serves until Ctrl-C; see tests/e2e/test_console.py",
    "kubectl": "needs a cluster",
    "firecracker": "needs Firecracker; see tests/worker/pods",
    "s3://": "needs a bucket; see tests/conductor/contexts/test_buckets.py",
    "-m benchmarks.": "needs outside data, and minutes",
    "context.lines": "needs a context of over 256 MiB; see tests/worker/runtime/test_lazy.py",
    "call_tool(": "needs a worker with tools; see tests/e2e/test_worker.py",
    "swarm": "needs a provider; see tests/e2e/test_nip90.py",
    "npub1...": "has a placeholder for a key; see tests/e2e/test_nip90.py",
    "OTEL_EXPORTER": "needs a collector; see tests/traces/test_otlp.py",
}
TOOLS = ("curl", "jq", "sqlite3")
BLOCKS = list(blocks("sh", "python"))
TEXT = "The outage was caused by DNS. Either party may terminate this agreement.\n"

# A command that stays running would have a terminal of its own, so the block goes on once it is up.
SHELL = r"""
set -eo pipefail
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
frlm() {
    case "$1 $2" in
        conductor*|worker*|validator*|"trace view")
            log=$(mktemp ./log.XXXX)
            FRLM_MODEL= "$FRLM" "$@" >$log 2>&1 &
            until grep -qE 'listening on|has joined|The viewer is at' $log; do
                kill -0 $! || { cat $log >&2; return 1; }
                sleep 0.05
            done;;
        *) "$FRLM" "$@";;
    esac
}
"""


def least(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("minItems"):
        return [least(schema["items"])]
    if "properties" in schema:
        return {name: least(each) for name, each in schema["properties"].items()}
    return {"array": [], "string": "DNS", "boolean": True}.get(str(schema.get("type")), 1)


def read(request):
    if labels := re.search(r"one of these labels: ([^,.]+)", request.prompt):
        return labels[1]
    return json.dumps(least(request.body["format"])) if "format" in request.body else "DNS"


@pytest.fixture(scope="module")
def variables():
    with (
        model_server(read, dialect=Ollama(), window_tokens=8192) as reader,
        model_server(lambda _: cell("FINAL(context and 'DNS')"), window_tokens=32_768) as root,
    ):
        yield {
            "OLLAMA_HOST": reader.url,
            "OPENAI_BASE_URL": root.url,
            "OPENAI_API_KEY": "none",
            "FRLM_MODEL": "ollama:qwen3",
            "FRLM_LISTEN": "127.0.0.1:0",
            "BROWSER": "true",
        }


@pytest.fixture(scope="module")
def desk(tmp_path_factory, variables):
    """A folder with the files that the manual names, and a home with one run."""
    with Machine(tmp_path_factory.mktemp("desk")) as machine:
        machine.env |= variables
        for name in ("logs/a.log", "contracts/a.txt", "reports/a.txt", "minutes/a.txt"):
            machine.write(name, TEXT)
        machine.write("server.log", TEXT)
        machine.write("tickets.csv", "body\nIt crashes\nI was charged twice\n")
        machine.write("done.csv", "body,label\nIt froze,bug\nA wrong invoice,billing\n")
        machine.write("words.py", "FINAL(len(query.split()))")
        machine.write("programs/triage/main.py", "FINAL(params['level'])")
        book = openpyxl.Workbook()
        book.active.append(["body"])
        book.active.append(["It crashes"])
        book.save(machine.folder / "tickets.xlsx")
        shutil.copytree(ROOT / "examples", machine.folder / "examples")
        machine.json("run", "examples/map_reduce.py", "logs", "--query", "What failed?")
    return machine.folder


def script_for(block, machine, http):
    """The block as shell text, after whatever its page takes to be running already."""
    text, before = block.text.replace("127.0.0.1:7466", http), []
    if block.language == "python":
        is_program = not re.search(r"\bfrlm\.(?!env)|\bopenai\b", text)
        machine.write("block.py", text if is_program else f"import frlm\n{text}")
        if "venue=" in text:
            for venue in ("edge", "datacenter"):
                before.append(f"frlm worker $(frlm invite --venue {venue}) --model ollama:qwen3")
        command = "frlm run block.py logs/" if is_program else f"{sys.executable} block.py"
        before.append(command)
    if "TOKEN" in text and "frlm token" not in text:
        before.insert(0, "export TOKEN=$(frlm token)")
    script = "\n".join([*before, text if block.language == "sh" else ""])

    via = " --via relay" * ("--via relay" in script)
    script = re.sub(r"(worker|validator) CODE", rf"\1 $(frlm invite --role \1{via})", script)
    script = script.replace("--name spare", "--name spare --model ollama:qwen3")
    script = script.replace("CODE", "$(frlm invite)")
    if re.search("frlm invite|TOKEN", script) and "frlm conductor" not in script:
        serving = f"--http {http} --model ollama:qwen3" * ("TOKEN" in script)
        script = f"frlm conductor {serving}\n{script}"
    script = re.sub(r"wss://(\w+)\.example", lambda m: f"{shared_relay().url}/{m[1]}", script)
    script = script.replace("http://127.0.0.1:8000/v1", machine.env["OPENAI_BASE_URL"])
    return script.replace("0.0.0.0:7465", "127.0.0.1:0")


@pytest.mark.slow
@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.place)
def test_it_runs(block, desk, variables, machine):
    for mark, why in NOT_RUN.items():
        if mark in block.text:
            pytest.skip(why)
    if missing := [tool for tool in TOOLS if f"{tool} " in block.text and not shutil.which(tool)]:
        pytest.skip(f"needs {missing}")
    shutil.copytree(desk, machine.folder, dirs_exist_ok=True)
    machine.env |= variables | {"FRLM": str(Path(sys.executable).with_name("frlm"))}
    http = f"127.0.0.1:{free_port()}"
    script = script_for(block, machine, http)
    ours = [http, variables["OPENAI_BASE_URL"], *(["ws://127."] * ("wss://" in block.text))]
    code = "".join(path.read_text() for path in machine.folder.glob("block.py"))
    for url in re.findall(r"\w+://\S+", script + code):
        assert any(each in url for each in ours), f"give {url} a stand-in, or list it in NOT_RUN"
    done = subprocess.run(
        ["bash", "-c", SHELL + script],
        cwd=machine.folder,
        env=machine.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert '"error": {' not in done.stdout.replace('":{', '": {')  # curl's status does not tell


def test_each_reason_still_has_a_block():
    assert [mark for mark in NOT_RUN if not any(mark in each.text for each in BLOCKS)] == []
