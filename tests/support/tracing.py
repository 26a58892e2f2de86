"""The `trace` commands, run in the test's own process."""

import json

from click.testing import CliRunner

from frlm.cli import frlm


class Tracer:
    def __init__(self, home):
        self._env = {"FRLM_HOME": str(home), "COLUMNS": "100"}

    def __call__(self, *arguments):
        words = ["trace", *map(str, arguments)]
        done = CliRunner().invoke(frlm, words, env=self._env, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        if "--json" not in words:
            print(f"$ frlm {' '.join(words)}\n{done.output}")  # `pytest -s` shows it
        return done.output

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def findings(self, run="last"):
        return {finding["kind"]: finding for finding in self.json("show", run)["findings"]}
