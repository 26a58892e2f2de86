#!/usr/bin/env python3
"""The player's side. `play next` prints the prompt; `play reply` answers it from standard input.

The relay copies this file into a game's folder, which holds only prompts and replies.
"""

import sys
import time
from pathlib import Path

FOLDER = Path(__file__).parent
WAIT_S = 500


def unanswered():
    """The prompt that waits for a reply, or None once the game is over."""
    deadline = time.monotonic() + WAIT_S
    while time.monotonic() < deadline:
        for prompt in sorted(FOLDER.glob("*.prompt")):
            if not prompt.with_suffix(".reply").exists():
                return prompt
        if (FOLDER / "over").exists():
            return None
        time.sleep(0.1)
    sys.exit("No prompt has come yet. Run `play next` to wait for it.")


if __name__ == "__main__":
    if sys.argv[1:] not in (["next"], ["reply"]):
        sys.exit(__doc__)
    if sys.argv[1] == "reply" and (prompt := unanswered()):
        prompt.with_suffix(".draft").write_text(sys.stdin.read())
        prompt.with_suffix(".draft").rename(prompt.with_suffix(".reply"))
    prompt = unanswered()
    print(prompt.read_text() if prompt else "GAME OVER")
