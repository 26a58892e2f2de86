"""Opens an address that holds a secret in the user's browser."""

import threading
import webbrowser
from pathlib import Path

from frlm_protocol.atomic import write_private


def open_in_browser(address: str, page: Path, wait_s: float = 0) -> None:
    """Other users can see a browser's arguments, so it is given `page`, which redirects."""
    write_private(page, f'<meta http-equiv="refresh" content="0; url={address}">'.encode())
    # Some browsers return only when they are closed.
    opening = threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True)
    opening.start()
    opening.join(wait_s)
