import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from threading import Barrier

import pytest

from tests.support.model_server import model_server

CHATS = 400


@pytest.mark.slow
def test_each_of_400_chats_at_once_gets_an_answer_or_a_429(machine):
    together = Barrier(CHATS)

    def chat(number):
        body = {"model": "frlm", "messages": [{"role": "user", "content": f"Hello {number}"}]}
        connection = HTTPConnection("127.0.0.1", port, timeout=300)
        together.wait()
        try:
            headers = {"Authorization": f"Bearer {token}"}
            connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
            reply = connection.getresponse()
            return reply.status, b"" if reply.status in (200, 429) else reply.read()
        except OSError as error:
            return None, repr(error)
        finally:
            connection.close()

    with model_server(delay_s=0.2, record=False) as server:
        conductor = machine.conductor("--model", server.spec(), "--http", "127.0.0.1:0")
        port = int(re.search(r"serving http://127.0.0.1:(\d+)", conductor.err)[1])
        token = machine("token").stdout.strip()
        with ThreadPoolExecutor(CHATS) as pool:
            replies = Counter(pool.map(chat, range(CHATS)))
    assert {status for status, _ in replies} <= {200, 429}, replies
    assert replies[200, b""] >= 128
