import subprocess
import sys

import frlm

HEAVY = {"trio", "rich", "msgspec", "numpy", "opentelemetry", "cryptography", "frlm_conductor"}


def test_help_imports_nothing_heavy():
    code = """
import atexit, sys
from frlm.cli import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""
    done = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True)
    assert "Example" in done.stdout
    assert HEAVY.isdisjoint(done.stderr.split())


def test_every_exported_name_resolves():
    assert [name for name in dir(frlm) if hasattr(frlm, name)] == frlm.__all__
