import pytest

from tests.support.model_server import Answer, echo, error, model_server


def _by_prompt(request):
    """Echoes, unless the prompt's first word says otherwise."""
    match request.prompt.split():
        case ["hang", *_]:
            return Answer(hang=True)
        case ["refuse", *_]:
            return error(400, "not this one")
        case ["after", seconds, *_]:
            return Answer(request.prompt, delay_s=float(seconds))
    return echo(request)


@pytest.fixture
def server():
    with model_server(_by_prompt, window_tokens=4000) as server:
        yield server


@pytest.fixture
def root():
    """A second server, whose `script` the test sets."""
    with model_server() as root:
        yield root
