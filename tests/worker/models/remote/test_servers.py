"""Choosing a server is a pure function: nothing here connects to anything."""

import pytest

from frlm_protocol.errors import ModelError, UsageError
from frlm_worker.models.backend import ModelOptions, ModelSpec
from frlm_worker.models.remote.providers import OPENAI
from frlm_worker.models.remote.proxies import is_public
from frlm_worker.models.remote.servers import choose_server

LOCAL = "http://127.0.0.1:8000/v1"


def choose(url=None, own=None, **environ):
    environ["FRLM_API_KEY"] = own or ""
    return choose_server(ModelSpec("openai", "m", url), ModelOptions(), environ)


@pytest.mark.parametrize(
    ("url", "usual_url", "own", "sent"),
    [
        (None, "", None, "theirs"),
        (None, "", "own", "theirs"),
        (None, LOCAL, None, "theirs"),
        (OPENAI.base_url, "", None, "theirs"),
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
    server = choose("http://me:hunter2@127.0.0.1:8000/v1?token=a-long-token")
    assert server.name == LOCAL
    assert server.quote("a-long-token\n\x1bhunter2") == "[hidden] [hidden]"
    assert "hunter2" not in repr(server)


def test_which_addresses_are_public():
    assert not any(
        map(is_public, ["127.0.0.1", "::1", "10.1.2.3", "::ffff:10.0.0.1", "100.64.0.1"])
    )
    assert is_public("11.0.0.1")


@pytest.mark.parametrize(
    ("url", "environ", "port"),
    [
        ("https://a.models.invalid", {}, 3128),
        ("https://a.models.invalid", {"https_proxy": "proxy.invalid:8080"}, 8080),
        ("https://a.models.invalid", {"https_proxy": ""}, None),
        ("https://a.models.invalid", {"NO_PROXY": "other.invalid, .models.invalid"}, None),
        ("https://a.models.invalid", {"no_proxy": "a.models.invalid:443"}, None),
        ("https://a.models.invalid", {"NO_PROXY": "dels.invalid"}, 3128),
        ("https://a.models.invalid", {"NO_PROXY": "*"}, None),
        ("http://a.models.invalid", {}, None),
        ("https://localhost", {}, None),
        ("https://[::1]", {}, None),
        ("https://192.168.1.2", {}, None),
    ],
)
def test_which_servers_are_reached_through_a_proxy(url, environ, port):
    proxy = choose(url, HTTPS_PROXY="http://proxy.invalid:3128", **environ).proxy
    assert (proxy and proxy.port) == port


@pytest.mark.parametrize("proxy", ["socks5://me:secret@p.invalid", "https://p.invalid", "a b"])
def test_a_proxy_that_cannot_be_used_is_not_passed_over(proxy):
    with pytest.raises(UsageError, match=r"add models\.invalid to NO_PROXY") as raised:
        choose("https://models.invalid", HTTPS_PROXY=proxy)
    assert "secret" not in str(raised.value)
