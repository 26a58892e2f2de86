import json
from pathlib import Path

from click.testing import CliRunner

from frlm.cli.inspect import inspect


def test_inspect_lists_what_is_read_skipped_and_missing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FRLM_HOME", str(tmp_path / "home"))
    Path("t.csv").write_text("Title\nid;text\n" + '007;"two\nlines"\n;\n' * 100_000)
    Path(".env").write_text("KEY=1")
    Path("old\x1b.txt").write_bytes(b"caf\xe9 ")

    result = CliRunner().invoke(inspect, [".", "--json"], standalone_mode=False)
    report = json.loads(result.stdout)
    (file,) = report["files"]
    assert (file["name"], file["columns"], file["rows"]) == ("t.csv", ["id", "text"], 100_000)
    assert file["size_bytes"] == Path("t.csv").stat().st_size
    assert report["skipped"] == [
        {"what": ".env", "why": "likely a secret", "may_hold_answer": True, "count": 1}
    ]
    assert (result.return_value, report["gaps"][0]["what"]) == (3, "old\x1b.txt")

    result = CliRunner().invoke(inspect, [".", "--encoding", "cp1252"], standalone_mode=False)
    assert result.return_value == 0
    assert "100,000 rows: id, text" in result.stdout
    assert "old\\x1b.txt" in result.stdout
    assert not Path("home").exists()
