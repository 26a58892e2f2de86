"""What the command line prints when a run fails."""

from frlm.cli.report import _error_text


def test_a_failed_call_has_a_traceback_only_in_the_user_s_own_program():
    error = 'Traceback:\n  File "{}", line 3, in <module>\nSubQueryError: unverified: invite more\n'
    assert _error_text(error.format("qa.py")) == "frlm: invite more"
    assert _error_text(error.format("mine.py")).startswith("Traceback")
