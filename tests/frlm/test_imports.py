import subprocess
import sys

import frlm

HEAVY = {"trio", "rich", "msgspec", "numpy", "opentelemetry", "cryptography", "frlm_conductor"}


def test_help_imports_nothing_heavy():
    code = """
import sys
from frlm.cli import main
try:
    main()
finally:
    print(*sys.modules, file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True)
    assert "Example" in done.stdout
    assert "click" in done.stderr.split()
    assert HEAVY.isdisjoint(done.stderr.split())


def test_every_exported_name_resolves():
    assert [name for name in dir(frlm) if hasattr(frlm, name)] == frlm.__all__
