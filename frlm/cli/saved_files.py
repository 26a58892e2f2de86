"""Writes the files that a run saved, into a folder of that run's own."""

from pathlib import Path

from frlm.cli.terminal import say
from frlm.printable import one_line
from frlm.result import Result
from frlm_protocol.errors import StorageError

RESULTS = Path("frlm-results")


def write_files(result: Result) -> dict[str, str]:
    """Gives each one's path. A file that is there already is never replaced."""
    paths = {}
    for name, data in result.files.items():
        path = RESULTS / result.run / name
        try:
            if not RESULTS.exists():
                RESULTS.mkdir(exist_ok=True)
                (RESULTS / ".gitignore").write_text("*\n")  # nor does a later run read them
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.write(data)
        except FileExistsError:
            if not (path.is_file() and path.read_bytes() == data):
                say(f"Kept {one_line(str(path), 500)} as it is, though it differs from the run's.")
                continue
        except OSError as error:
            raise StorageError(
                f"cannot write {path}: {error.strerror}. The files are kept, and "
                f"`frlm attach {result.run}` in another folder writes them."
            ) from None
        say(f"Saved {one_line(str(path), 500)}")
        paths[name] = str(path)
    return paths
