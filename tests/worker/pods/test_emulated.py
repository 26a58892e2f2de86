"""Runs every test that needs a microVM, inside a machine that QEMU emulates."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from frlm_protocol.errors import FrlmError
from frlm_worker.pods import image, tools
from frlm_worker.pods.kernel import Kernel
from tests.support import emulator
from tests.support.pods import FOLDER

TIMEOUT_S = 1800
SUITES = (
    "tests/worker/pods/test_hosting.py",
    "tests/worker/sandbox/test_contract.py",
    "tests/worker/pods/test_microvms.py",
)
# Under emulation the first two take minutes to import, and the rest add little to other cases.
LEFT_OUT = "its_libraries or scikit_learn or firecracker-unix or _exit or many_run_at_once"


@pytest.mark.pods
@pytest.mark.timeout(TIMEOUT_S + 600)
@pytest.mark.skipif(bool(FOLDER), reason="FRLM_TEST_PODS is set, so they run on this machine")
def test_pods_pass_their_tests_on_an_emulated_host(tmp_path):
    if not (find_spec("firecracker") and find_spec("sklearn")):
        pytest.skip("an extra is missing; run `scripts/install firecracker`")
    try:
        for tool in emulator.TOOLS:
            tools.locate(tool)
        named = os.environ.get("FRLM_KERNEL")
        kernel = Kernel.find(Path(named) if named else None)
    except FrlmError as error:
        pytest.skip(str(error))
    image.build(tmp_path / "pods", kernel)
    options = ("-m", "pods", "-vx", "--tb=short", "--durations=0", "-k", f"not ({LEFT_OUT})")
    emulator.prepare(tmp_path, kernel, tmp_path / "pods", ["-m", "pytest", *options, *SUITES])
    console = emulator.run(tmp_path, kernel, TIMEOUT_S)
    print(console)
    assert "exit status 0" in console
    assert re.search(r"= \d+ passed, \d+ deselected in", console), "some were skipped"
