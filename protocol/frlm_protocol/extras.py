"""Says how to add a missing package to the environment that frlm runs in."""

import importlib.util
import re
import shlex
import sys


def install_command(*requirements: str) -> str:
    # What `uv venv` and `uv tool install` make has no pip.
    if importlib.util.find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *requirements])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, *requirements])


def missing_extra(extra: str, needed_by: str) -> str:
    """The command names the extra's own packages: on a registry, `frlm` may be a stranger's."""
    from importlib import metadata

    condition = re.compile(rf"(;| and) extra == ['\"]{extra}['\"]$")
    listed = (condition.subn("", each) for each in metadata.requires("frlm") or ())
    if not (wanted := [requirement for requirement, found in listed if found]):
        # An editable install that is older than its checkout.
        return f"{needed_by} needs the {extra} extra. In the checkout: scripts/install {extra}"
    return f"{needed_by} needs the {extra} extra. Add it with: {install_command(*wanted)}"
