"""The `frlm` command with small guests and long deadlines, which an emulated host needs.

Its first argument is a warm snapshot's folder, or "" for a cold boot.
"""

import sys
from pathlib import Path

from frlm.cli import main
from frlm_validator import functions
from frlm_worker.pods import pool
from frlm_worker.pods.machine import Snapshot
from tests.support.pods import MEMORY_BYTES, deadlines

if __name__ == "__main__":
    folder, open_pods = sys.argv.pop(1), pool.open_pods
    warm = Snapshot(Path(folder)) if folder else None
    pool.open_pods = lambda home, *_, **__: open_pods(
        home, MEMORY_BYTES, ready=0, deadlines=deadlines(), warm=warm
    )
    functions.DEADLINE_S = 300
    if sys.argv[1] == "doctor":
        from frlm.machine import checks

        checks.ANSWER_TIMEOUT_S = 300
    main()
