"""Relays each of a root's prompts to whoever plays it, and scores the runs.

    python -m benchmarks.played DATA GAME --out scores.json [--held-out] [--frlm COMMAND]

The player uses only `GAME/play`. Sub-queries get the gold label of the row that they hold.
Tokens are counted at four bytes each, and each turn pays for its whole prompt.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from itertools import count
from pathlib import Path

import trio

from benchmarks.played import small_model, tasks
from tests.support.model_server import model_server

WINDOW_TOKENS = 200_000
SETBACK = re.compile(r"Traceback \(most|^\w*Error\b|was not accepted|^Nothing ran", re.M)


class Relay:
    def __init__(self, game):
        self.game = game
        self.turns = []  # of the current task: bytes read, bytes written, and if it was set back
        self._numbers = count(1)
        self._shown = []

    async def __call__(self, request):
        messages, known = request.messages, len(self._shown)
        goes_on = known and messages[:known] == self._shown
        new = messages[known + 1 :] if goes_on else messages
        parts = [f"--- {each['role']} ---\n{each['content']}" for each in new]
        path = self.game / f"{next(self._numbers):04}.draft"
        path.write_text("\n".join(parts if goes_on else ["===== NEW CONVERSATION =====", *parts]))
        path.rename(path.with_suffix(".prompt"))
        while not path.with_suffix(".reply").exists():
            await trio.sleep(0.1)
        reply, self._shown = path.with_suffix(".reply").read_text(), messages
        read = sum(len(each["content"].encode()) for each in messages)
        was_set_back = len(messages) > 2 and bool(SETBACK.search(request.prompt))
        self.turns.append((read, len(reply.encode()), was_set_back))
        return reply


def gold_reader(data):
    labels = {text.strip(): label for _, _, text, label in tasks.labelled_rows(data)}
    by_start = {}
    for text in sorted(labels, key=len, reverse=True):
        by_start.setdefault(text[:12], []).append(text)

    def read(request):
        prompt = request.prompt
        starts = (at for at in range(len(prompt)) if prompt[at : at + 12] in by_start)
        held = {
            next(
                (text for text in by_start[prompt[at : at + 12]] if prompt.startswith(text, at)), ""
            )
            for at in starts
        } - {""}
        held = {text for text in held if not any(text in other for other in held - {text})}
        return labels[held.pop()] if len(held) == 1 else "I can label only one row at a time."

    return read


def play(task, command, home, relay, options):
    relay.turns, calls_before = [], getattr(relay, "tool_calls", 0)
    flags = "--query-timeout", "3600", "--no-cache", "--json"
    ran = subprocess.run(
        [command, "ask", task.question, task.path, *options, *flags],
        env={**os.environ, "FRLM_HOME": str(home)},
        capture_output=True,
        text=True,
        check=False,
    )
    result = json.loads(ran.stdout or '{"status": "failed"}')
    read, written, setbacks = (sum(each) for each in zip((0, 0, 0), *relay.turns, strict=True))
    return {
        "task": task.name,
        "status": result.get("status", "failed"),
        "right": tasks.is_right(result.get("answer"), task.answer),
        "turns": len(relay.turns),
        "setbacks": setbacks,
        "tokens": (read + written) // 4,
        "answer": result.get("answer"),
        "wanted": task.answer,
        "error": result.get("error") if ran.stdout else ran.stderr[-500:],
        "native_tool_calls": getattr(relay, "tool_calls", 0) - calls_before,
    }


def totals(scores):
    wrong = sum(score["status"] == "complete" and not score["right"] for score in scores)
    names = "right", "turns", "setbacks", "tokens"
    summed = {name: sum(score[name] for score in scores) for name in names}
    return {"tasks": len(scores), "wrong_and_complete": wrong, **summed}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="holds oolong, sms-spam, sst2 and xquad")
    parser.add_argument("game", type=Path, help="a new folder, for the player")
    parser.add_argument("--out", type=Path, required=True, help="kept from the player")
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--only", default="", help="a regular expression for the tasks' names")
    parser.add_argument("--frlm", default=str(Path(sys.executable).with_name("frlm")))
    parser.add_argument("--max-turns", default="12")
    parser.add_argument("--llama", nargs=2, metavar=("SERVER", "MODEL"), help="it plays, instead")
    given = parser.parse_args()
    given.game.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("play.py"), given.game / "play")
    (given.game / "play").chmod(0o755)
    scores, window_tokens = [], small_model.WINDOW_TOKENS if given.llama else WINDOW_TOKENS
    player = (
        small_model.small_model(*given.llama) if given.llama else nullcontext(Relay(given.game))
    )
    with (
        player as relay,
        tempfile.TemporaryDirectory() as scratch,
        model_server(relay, window_tokens=window_tokens, record=False) as root,
        model_server(gold_reader(given.data), window_tokens=32_000, record=False) as reader,
    ):
        make = tasks.held_out if given.held_out else tasks.tuning
        models = "--root", root.spec("root"), "--model", reader.spec("reader")
        options = *models, "--max-turns", given.max_turns
        try:
            for task in make(given.data.resolve(), Path(scratch)):
                if re.search(given.only, task.name):
                    scores.append(play(task, given.frlm, Path(scratch, "home"), relay, options))
                    report = {"totals": totals(scores), "tasks": scores}
                    given.out.write_text(json.dumps(report, indent=1))
        finally:
            (given.game / "over").touch()
    print(json.dumps(totals(scores)))


if __name__ == "__main__":
    main()
