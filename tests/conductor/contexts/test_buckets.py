import gzip
import os
import threading

import boto3
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from frlm_conductor.contexts import buckets
from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.gather import gather
from frlm_protocol.errors import UsageError
from frlm_traces.blobs import Blobs
from tests.support.model_server import model_server

LOG = b"".join(b"line %d\n" % number for number in range(20_000))


@pytest.fixture
def put(monkeypatch):
    """Puts an object in the bucket `docs` of an S3 server on loopback."""
    server = make_server("127.0.0.1", 0, DomainDispatcherApplication(create_backend_app), True)
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    client = boto3.Session().client("s3")
    client.create_bucket(Bucket="docs")
    yield lambda key, data: client.put_object(Bucket="docs", Key=key, Body=data)
    client.close()
    buckets._store.cache_clear()
    server.shutdown()
    thread.join()


def test_a_prefix_is_read_like_a_folder_with_large_text_left_in_place(put, store):
    put("p/big #1 é%20.log", LOG)
    put("p/old/a.csv.gz", gzip.compress(b"id;text\n007;x\n"))
    for key in ("p/.env", "p/skip.tmp", "p2/other.txt"):
        put(key, b"text")
    put("p/old/", b"")
    blobs = Blobs(store)
    manifest = gather(["s3://docs/p"], blobs, exclude=["*.tmp"])
    big, table = manifest.documents
    assert (big.name, big.blob, manifest.gaps) == ("s3://docs/p/big #1 é%20.log", None, ())
    assert table.table.columns == ("id", "text")
    context = Context(manifest, store)
    assert context.read(0, 100_000, 100_050) == LOG[100_000:100_050]
    assert context.direct()[0].path is None
    assert blobs.read(gather(["s3://docs/p/.env"], blobs).documents[0].blob) == b"text"

    put("p/big #1 é%20.log", LOG.upper())
    with pytest.raises(UsageError, match="has changed since the run began"):
        context.read(0, 0, 10)
    for url, message in {"s3://docs/none": "no text to read", "s3://none/": "NoSuchBucket"}.items():
        with pytest.raises(UsageError, match=message) as raised:
            gather([url], blobs)
        assert "\n" not in str(raised.value)


async def test_a_program_reads_an_object_through_the_conductor(put, local):
    put("q/big.log", LOG)
    put("q/t.csv", b"id,text\n" + b"007,x\n" * 20_000)
    program = "FINAL([grep('line 19999')[0].lines, len(rows()), rows()[0]['id']])"
    with model_server() as server:
        result = await local.run(program, "s3://docs/q/", model=server.spec())
    assert result.answer == [[20_000, 20_000], 20_000, "007"]
