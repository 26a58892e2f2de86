"""Choosing a server is a pure function: nothing here connects to anything."""

import pytest

from frlm_protocol.errors import ModelError, UsageError
from frlm_worker.models.backend import ModelOptions, ModelSpec
from frlm_worker.models.remote.openai import OPENAI
from frlm_worker.models.remote.servers import choose_server, is_public

LOCAL = "http://127.0.0.1:8000/v1"


def choose(url=None, own=None, **environ):
    return choose_server(OPENAI, ModelSpec("openai", "m", url), ModelOptions(api_key=own), environ)


@pytest.mark.parametrize(
    ("url", "usual_url", "own", "sent"),
    [
        (None, "", None, "theirs"),
        (None, "", "own", "theirs"),
        (None, LOCAL, None, "theirs"),
        (OPENAI.base_url, LOCAL, None, "theirs"),
        (LOCAL, LOCAL, None, "theirs"),
        (LOCAL, LOCAL, "own", "own"),
        (LOCAL, "", "own", "own"),
        (LOCAL, "", None, None),
        ("http://127.0.0.1:8001/v1", LOCAL, None, None),
        (OPENAI.base_url.replace("https", "http"), "", None, None),
    ],
)
def test_which_key_goes_where(url, usual_url, own, sent):
    assert choose(url, own, OPENAI_API_KEY="theirs", OPENAI_BASE_URL=usual_url).key == sent


def test_the_provider_is_the_default_and_needs_a_key():
    assert choose(OPENAI_API_KEY="k").is_provider
    with pytest.raises(ModelError, match="set OPENAI_API_KEY"):
        choose()


def test_bad_settings_are_named_and_not_shown():
    with pytest.raises(UsageError, match="OPENAI_BASE_URL"):
        choose(OPENAI_BASE_URL="localhost:8000")
    with pytest.raises(UsageError, match="FRLM_API_KEY") as raised:
        choose(LOCAL, "secret\r\nx: y")
    assert "secret" not in str(raised.value)


def test_secrets_stay_out_of_what_is_shown():
    server = choose("http://me:hunter2@127.0.0.1:8000/v1?token=abc", "sk-own")
    assert server.name == LOCAL
    assert server.quote("sk-own\n\x1bhunter2") == "[hidden] [hidden]"
    assert "hunter2" not in repr(server)


def test_which_addresses_are_public():
    assert not any(
        map(is_public, ["127.0.0.1", "::1", "10.1.2.3", "::ffff:10.0.0.1", "100.64.0.1"])
    )
    assert is_public("11.0.0.1")
