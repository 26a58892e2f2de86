"""Finding every clause of a kind in 300 PDF and Word files, from the command line."""

import csv
import json
import re
from pathlib import Path

import pytest

from tests.support.contracts import write_contracts
from tests.support.model_server import model_server

CLAUSE = re.compile(r"[A-Z][\w ,]+ may (?:terminate|end|cancel)[^.\d]+(\d+)[^.]+\.")
SCHEMA = '{"properties": {"notice_days": {"type": "integer"}}, "required": ["notice_days"]}'


def reader(request):
    found = CLAUSE.finditer(" ".join(request.prompt.split()))
    return json.dumps({"matches": [{"quote": m[0], "notice_days": int(m[1])} for m in found]})


@pytest.mark.slow
def test_every_planted_clause_is_found_on_its_page(machine):
    planted = write_contracts(machine.folder / "contracts", 300)
    with model_server(reader) as server:
        command = ["ask", "termination clauses", "contracts", "--program", "extract"]
        command += ["--schema", SCHEMA, "--model", server.spec(), "--out", "clauses.csv"]
        estimate = machine.json(*command, "--estimate", timeout_s=180)
        assert not server.requests
        assert not (machine.folder / "clauses.csv").exists()
        done = machine(*command, timeout_s=180)
    assert done.returncode == 0, done.stderr
    assert (estimate["calls"], estimate["so_far"]) == (len(server.requests), False)

    with (machine.folder / "clauses.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    found = [(Path(r["file"]).name, int(r["page"]), " ".join(r["quote"].split())) for r in rows]
    assert found == planted
    assert all(f"{row['notice_days']} days" in " ".join(row["quote"].split()) for row in rows)
    name, page, clause = planted[0]
    assert f'{name}, page {page}\n  "{clause}"\n  notice_days: ' in done.stdout
    assert done.stdout.endswith(f"{len(planted)} matches\n")
