"""The text of the Seatbelt profile. Only the contract suite, on a Mac, shows what it enforces."""

from frlm_worker.sandbox.macos import profile


def test_a_file_name_cannot_add_a_rule():
    text = profile([], ['/x\\")) (allow default) ;'], "/scratch")
    assert text.startswith("(version 1)\n(deny default)\n")
    assert r'(allow file-read* (literal "/x\\\")) (allow default) ;"))' in text.splitlines()


def test_paths_are_resolved(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    text = profile([], [str(tmp_path / "link")], "/scratch")
    assert f'(literal "{tmp_path.resolve()}/target")' in text
