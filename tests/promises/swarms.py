"""The homes of a conductor, a worker and a client, as a power cut in mid-run leaves them."""

from contextlib import ExitStack, contextmanager

from tests.support.cli import FRLM, Machine
from tests.support.model_server import Answer, model_server

MACHINES = ("conductor", "worker", "client")
_SPELL = "FINAL([llm_query(letter) for letter in query])"
_LASTING = "--expires", 1_000_000


@contextmanager
def machines(folder, names=MACHINES, frlm=FRLM):
    with ExitStack() as stack:
        yield [stack.enter_context(Machine(folder / name, frlm)) for name in names]


def _stuck_at_x_and_z(request):
    return Answer(request.prompt.upper(), hang=request.prompt in "xz")


def cut_off(folder, frlm):
    """Leaves a folder for each machine, and gives the runs' ids, the invites and the ledger."""
    with model_server(_stuck_at_x_and_z) as server, machines(folder, frlm=frlm) as made:
        conductor, worker, client = made
        processes = [conductor.conductor("--price", "input=100,output=400")]
        invites = {name: conductor.invite(*_LASTING) for name in ("unused", "revoked")}
        invites["used"] = conductor.invite()
        for name, code in ("gone", invites["revoked"]), ("laptop", invites["used"]):
            processes.append(worker.worker("--name", name, "--model", server.spec(), code=code))
        conductor("revoke", "gone").check_returncode()
        client("join", conductor.invite("--role", "client")).check_returncode()

        spell = "run", client.write("spell.py", _SPELL), "--audit", 0, "--query"
        runs = {"finished": client.json(*spell, "ab")["run"]}
        runs["cancelled"] = client(*spell, "cdx", "--detach").stdout.strip()
        server.wait_until(lambda: server.requests[-1].prompt == "x")
        client("cancel", runs["cancelled"]).check_returncode()
        runs["unfinished"] = client(*spell, "efz", "--detach").stdout.strip()
        server.wait_until(lambda: server.requests[-1].prompt == "z")
        reported = {
            "runs": runs,
            "invites": invites,
            "receipts": conductor.json("receipts", "--by", "run"),
        }
        for process in processes:
            process.kill()
            process.wait()
    return reported
