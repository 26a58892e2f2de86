"""Measures what the search for secrets catches, what it takes wrongly, and what it costs.

    python -m benchmarks.safety OLD_FRLM FOLDER... [--only PART]

OLD_FRLM is the `frlm` command of 0.1.0. Each FOLDER is a source tree or a data set. The files that
are timed are a seeded sample of the folders' text files. The two versions take turns, each time
with a new home. CPU time is that of the command and all its children.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

from benchmarks.release import compare, new_machine
from frlm_conductor.contexts.folders import SECRET
from tests.support.credentials import credentials, plant
from tests.support.model_server import model_server

FILES = 10_000
MAX_FILE_BYTES = 2**20
SEEDS = range(1, 6)  # the tests use 0
SEND_ALL = "FINAL(len(llm_query_batched(list(chunks()))))"
COUNT_FILES = "FINAL(len(files))"
FIRST_QUESTION = "Which port does the conductor listen on by default?"
DOCS = Path(__file__).parents[1] / "docs"
PARTS = ("planted", "mistakes", "reading", "first-command")


def planted() -> None:
    count, leaked = 0, []
    for seed in SEEDS:
        with new_machine() as machine, model_server() as server:
            secrets = plant(machine.folder / "d", seed)
            machine.write("d/plain.txt", "An ordinary file.\n")
            machine.json("run", machine.write("p.py", SEND_ALL), "d", "--model", server.spec())
            sent = "\n".join(request.prompt for request in server.requests)
        if "An ordinary file." not in sent:
            raise SystemExit("the ordinary file did not reach the model")
        count += len(secrets)
        leaked += [f"{path} (seed {seed})" for path, secret in secrets.items() if secret in sent]
    print(f"{len(credentials())} tools, {count} files: {len(leaked)} reached the model", *leaked)


def mistakes(folder: Path) -> None:
    """Names every file that is held back, for a person to judge: some hold real test keys."""
    with new_machine() as machine:
        found = json.loads(machine("inspect", folder, "--json", timeout_s=900).stdout)
    skipped = [skip["what"] for skip in found["skipped"] if skip["why"] == SECRET]
    blanked = [file["name"] for file in found["files"] if file["blanked"]]
    count = len(found["files"]) + len(skipped)
    print(f"{folder}: of {count:,} files, {len(skipped)} skipped and {len(blanked)} with a blank")
    for what, names in (("skipped", skipped), ("blanked", blanked)):
        for name in names:
            print(f"  {what} {name}")


def write_sample(folders: list[Path], target: Path) -> int:
    """Gives the size in bytes. All are named .txt, so that both versions read the same text."""
    paths = sorted(
        p for f in folders for p in f.rglob("*") if p.is_file() and ".git" not in p.parts
    )
    random.Random(0).shuffle(paths)
    count = size_bytes = 0
    for path in paths:
        data = path.read_bytes()
        if not 0 < len(data) <= MAX_FILE_BYTES or b"\0" in data or not _is_utf8(data):
            continue
        copy = target / f"{count // 20}" / f"{count}.txt"
        copy.parent.mkdir(parents=True, exist_ok=True)
        size_bytes += copy.write_bytes(data)
        if (count := count + 1) == FILES:
            return size_bytes
    raise SystemExit(f"the folders have only {count:,} text files, and {FILES:,} are needed")


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("old_frlm", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--only", choices=PARTS, action="append")
    arguments = parser.parse_args()
    old, folders = arguments.old_frlm.absolute(), [each.resolve() for each in arguments.folders]
    parts = arguments.only or PARTS
    if "planted" in parts:
        planted()
    if "mistakes" in parts:
        for folder in folders:
            mistakes(folder)
    if "reading" in parts:
        with tempfile.TemporaryDirectory() as sample, model_server() as server:
            size_bytes = write_sample(folders, Path(sample))
            print(f"Reading {FILES:,} files of {size_bytes / 1e6:.0f} MB")
            compare(old, "run", "program.py", sample, "--model", server.spec(), program=COUNT_FILES)
    if "first-command" in parts:
        print("The README's first command")
        compare(old, "ask", FIRST_QUESTION, DOCS)


if __name__ == "__main__":
    main()
