"""A home, a run file and a swarm's homes from each release, which every later one must open.

`python -m tests.promises.releases` makes this version's, with real processes and scripted models.
Once it is released, they are never made again. Their keys, invites and token guard nothing.
"""

import json
import shutil
import tarfile
import tempfile
import tomllib
from pathlib import Path

from tests.promises.swarms import MACHINES, cut_off
from tests.support.cli import FRLM, Machine
from tests.support.model_server import model_server
from tests.support.roots import cell, question_of

_FOLDER = Path(__file__).with_name("releases")
RELEASES = sorted(_FOLDER.glob("*"), key=lambda path: tuple(map(int, path.name.split("."))))
VERSION = tomllib.loads((_FOLDER.parents[2] / "pyproject.toml").read_text())["project"]["version"]

NODES = ("studio", "laptop", "checker")
QUESTION = "Which outages were caused by DNS?"
ROOT_CELL = """
    import random, time
    found = select_fragments("DNS record", 2)
    cite(found[0], "DNS")
    said = llm_query_batched([("Quote it.", part) for part in chunks(16)], verify="redundant")
    sworn = llm_query("Attest it.", verify="attested")
    FINAL([said, sworn, rlm_query("Go deeper.", context=found[0]), random.random(), time.time()])
"""
FILES = {
    "outages.txt": "May: a DNS record expired.\n\nJune: a disk filled up.\n\n" * 3,
    "tickets.csv": "body\nThe invoice is a billing matter\nThe crash is a bug\n",
    "ten.py": "FINAL([reply or None for reply in llm_query_batched(list('abcdefghij'))])\n",
    "home/frlm.toml": "version = 1\nmax-turns = 7\naudit = 0\n",
}


def script(request):
    if request.body["model"] == "root":
        return cell(ROOT_CELL if question_of(request) == QUESTION else "FINAL(llm_query(context))")
    if "exactly one of these labels" in request.prompt:
        return "billing" if "invoice" in request.prompt else "bug"
    return request.prompt.upper()


def unpack(release, folder):
    """Leaves its home in `folder`/home, and gives what the release reported of it."""
    return _extract(release / "home.tar.gz", folder, release / "reported.json")


def unpack_swarm(release, folder):
    """Leaves a folder for each of `MACHINES`, and gives what `cut_off` did."""
    return _extract(release / "swarm.tar.gz", folder, release / "swarm.json")


def _extract(packed, folder, reported):
    with tarfile.open(packed) as archive:
        archive.extractall(folder, filter="data")
    return json.loads(reported.read_text())


def use(machine, server):
    for name, text in FILES.items():
        machine.write(name, text)
    machine.conductor("--root", server.spec("root"), "--price", "input=100,output=400")
    codes = [machine.invite(), machine.invite(), machine.invite("--role", "validator")]
    for role, code, name in zip(("worker", "worker", "validator"), codes, NODES, strict=True):
        machine.start(role, code, "--name", name, "--model", server.spec()).wait_for("has joined")
    token = machine("token", "--quota", 5, "--team", "ops", "--team-quota", 9).stdout.strip()
    labelling = "tickets.csv", "--program", "classify", "--labels", "bug,billing"
    results = [
        machine.json("ask", QUESTION, "outages.txt"),
        machine.json("ask", "What is it about?", *labelling),
        machine.json("run", "ten.py", "--max-calls", 6, status=3),
    ]
    machine("trace", "export", results[0]["run"], "--out", "run.frlm").check_returncode()
    return {
        "runs": {result["run"]: result for result in results},
        "receipts": machine.json("receipts", "--by", "worker"),
        "invite": codes[0],
        "token": token,
    }


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return None if entry.name.endswith(".lock") else entry


def store_home(release):
    with tempfile.TemporaryDirectory() as scratch:
        with model_server(script) as server, Machine(scratch) as machine:
            reported = use(machine, server)
        with tarfile.open(release / "home.tar.gz", "w:gz") as archive:
            archive.add(machine.home, "home", filter=anonymous)
        shutil.copy(machine.folder / "run.frlm", release)
    (release / "reported.json").write_text(json.dumps(reported, indent=1) + "\n")


def store_swarm(release, frlm=FRLM):
    with tempfile.TemporaryDirectory() as scratch:
        reported = cut_off(Path(scratch), frlm)
        with tarfile.open(release / "swarm.tar.gz", "w:gz") as archive:
            for name in MACHINES:
                archive.add(Path(scratch, name, "home"), f"{name}/home", filter=anonymous)
    (release / "swarm.json").write_text(json.dumps(reported, indent=1) + "\n")


if __name__ == "__main__":
    (release := _FOLDER / VERSION).mkdir()
    store_home(release)
    store_swarm(release)
