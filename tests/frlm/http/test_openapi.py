"""schemathesis holds the server to the description that it serves."""

import sys
from pathlib import Path

import pytest
import trio

from frlm.http.routes import OPERATIONS

SCHEMATHESIS = Path(sys.executable).with_name("schemathesis")


@pytest.mark.slow
async def test_the_server_does_what_its_description_says(front, tmp_path):
    await front.worker("a", lambda _request: "{}")
    (front.home.path / "frlm.toml").write_text("timeout = 2")
    assert (await front.call("/v1/runs", {"source": "emit({'a': 1}); FINAL(1)"}))[0] == 202
    # Without this it would meet little but 404s.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.run" = "last"')
    command = [
        *(SCHEMATHESIS, "run", f"http://127.0.0.1:{front.port}/v1/openapi.json"),
        *("--header", f"Authorization: Bearer {front.token}"),
        *("--seed", "1", "--max-examples", "5", "--phases", "examples,fuzzing"),
        *("--suppress-health-check", "too_slow"),
        # A body can fit its schema and still be refused, as a limit above the conductor's is.
        *("--checks", "all", "--exclude-checks", "positive_data_acceptance"),
    ]
    env = {"NO_COLOR": "1", "PYTHONHASHSEED": "0"}
    done = await trio.run_process(command, cwd=tmp_path, env=env, capture_stdout=True, check=False)
    assert done.returncode == 0, done.stdout.decode()
    assert f"Tested: {len(OPERATIONS)}" in done.stdout.decode()
