"""Scripts that make the model server act as a root."""

import textwrap

from tests.support.model_server import error


def cell(code):
    return f"```repl\n{textwrap.dedent(code).strip()}\n```"


def in_turn(*replies):
    """Gives the replies one after another. None is a reply with no content."""
    left = iter(replies)
    return lambda _request: next(left, error(400, "the script has no more replies")) or ""


def question_of(request):
    """What the session that sent a root turn was asked."""
    opening = next(message for message in request.messages if message["role"] == "user")
    return opening["content"].rpartition("Question: ")[2].partition("\n")[0]
