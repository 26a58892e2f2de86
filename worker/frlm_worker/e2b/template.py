"""What an E2B machine needs: a template with Python's packages, and frlm's runtime beside them."""

import hashlib
import io
import logging
import sys
import tarfile
from importlib import metadata
from pathlib import Path

import e2b

import frlm_protocol
import frlm_worker
from frlm_worker.pods.image import FOR_PROGRAMS, FOR_RUNTIME

log = logging.getLogger("frlm.node")

MACHINE_MEMORY_MB = 4096
PROGRAM_MEMORY_BYTES = (MACHINE_MEMORY_MB - 512) * 2**20


def find_or_build() -> str:
    """Its name. It has this machine's versions, so that a program gives the same answer there."""
    python = "{}.{}".format(*sys.version_info)
    wanted = (*FOR_PROGRAMS, *FOR_RUNTIME, "psutil", "trio")
    pinned = [f"{name}=={metadata.version(name)}" for name in wanted]
    name = f"frlm-{hashlib.sha256(repr([python, pinned]).encode()).hexdigest()[:16]}"
    if not e2b.Template.exists(name):
        build(name, python, pinned)
    return name


def build(name: str, python: str, pinned: list[str]) -> None:
    log.info("building the template %s in your E2B account, which takes some minutes, once", name)
    template = e2b.Template().from_python_image(f"{python}-slim").pip_install(pinned)
    e2b.Template.build(template, name, cpu_count=1, memory_mb=MACHINE_MEMORY_MB)


def runtime() -> bytes:
    """As a compressed tar archive. What has been compiled is in it too, for a quicker start."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz", compresslevel=3) as tar:
        for package in (frlm_protocol, frlm_worker):
            tar.add(Path(package.__path__[0]), package.__name__)
    return packed.getvalue()
