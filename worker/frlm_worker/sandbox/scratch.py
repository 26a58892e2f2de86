"""A sandbox's private folder. Whatever a program leaves there can be measured and removed."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

MAX_FILE_BYTES = 2**30
MAX_TOTAL_BYTES = 2 * 2**30
MAX_ENTRIES = 10_000


def is_overfull(folder: str) -> bool:
    entries = total_bytes = 0
    unread = [folder]
    while unread:
        try:
            with os.scandir(unread.pop()) as listing:
                for entry in listing:
                    entries += 1
                    with suppress(FileNotFoundError):
                        total_bytes += entry.stat(follow_symlinks=False).st_size
                    if entries > MAX_ENTRIES or total_bytes > MAX_TOTAL_BYTES:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        unread.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue  # the program is still at work
        except OSError:
            return True  # what cannot be measured could hide any amount
    return False


def remove(folder: str) -> None:
    try:
        Path(folder).rmdir()
    except OSError:
        # shutil.rmtree fails on a tree that is very deep, or has a folder with no permissions.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, folder], stderr=subprocess.DEVNULL, check=False)
