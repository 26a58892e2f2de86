import gzip
import io
import json
import os
import threading
import zipfile
from contextlib import contextmanager

import boto3
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from frlm_conductor.contexts import buckets
from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.gather import gather
from frlm_protocol.errors import UsageError
from frlm_traces.blobs import Blobs
from tests.support.model_server import model_server

LOG = b"".join(b"line %d\n" % number for number in range(20_000))


@contextmanager
def serving(application):
    server = make_server("127.0.0.1", 0, application, True)
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        buckets._store.cache_clear()
        server.shutdown()
        thread.join()


@pytest.fixture
def endpoint():
    """moto's S3, under a policy that forbids an object called `logs`."""
    moto = DomainDispatcherApplication(create_backend_app)

    def serve(environ, start):
        is_forbidden = environ["PATH_INFO"] == "/docs/logs"
        return (Response(status=403) if is_forbidden else moto)(environ, start)

    with serving(serve) as url:
        yield url


@pytest.fixture
def put(monkeypatch, endpoint):
    """Puts an object in the bucket `docs` of an S3 server on loopback."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    client = boto3.Session().client("s3")
    client.create_bucket(Bucket="docs")
    yield lambda key, data, **more: client.put_object(Bucket="docs", Key=key, Body=data, **more)
    client.close()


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


def texts_of(url, store):
    manifest = gather([url], blobs := Blobs(store))
    texts = {each.name.rpartition("/")[2]: blobs.read(each.blob) for each in manifest.documents}
    return texts, {gap.what: gap.why for gap in manifest.gaps}


def test_one_object_that_cannot_be_read_costs_only_itself(put, store):
    odd = "r/m//x.txt"
    for key in ("r/a.txt", odd, "r/z.txt"):
        put(key, b"text")
    put("r/cold.txt", b"text", StorageClass="GLACIER")
    texts, gaps = texts_of("s3://docs/r", store)
    assert texts == {"a.txt": b"text", "z.txt": b"text"}
    assert "restore it first" in gaps.pop("s3://docs/r/cold.txt")
    assert "rename it" in gaps.pop(f"s3://docs/{odd}")
    assert not gaps


def test_a_policy_may_allow_only_what_is_under_the_prefix(put, store):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("a.log", "text")
    put("logs/a.zip", data.getvalue())
    assert texts_of("s3://docs/logs", store) == ({"a.log": b"text"}, {})


@pytest.fixture
def gcs(monkeypatch):
    """Objects behind the XML API. Those that open as gzip are transcoded as Google documents."""
    objects = {}

    @Request.application
    def serve(request):
        if not (key := request.path.removeprefix("/docs").lstrip("/")):
            listed = "".join(
                f"<Contents><Key>{name}</Key><Size>{len(data)}</Size><ETag>1</ETag>"
                "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
                for name, data in objects.items()
            )
            return Response(f"<ListBucketResult>{listed}</ListBucketResult>")
        response = Response(objects[key], headers={"ETag": "1"})
        response.last_modified = 0
        if objects[key].startswith(b"\x1f\x8b"):
            if "gzip" not in request.headers.get("Accept-Encoding", ""):
                return Response(iter([gzip.decompress(objects[key])]))
            response.content_encoding = "gzip"
        return response.make_conditional(request, True, len(objects[key]))

    with serving(serve) as url:
        for name in [name for name in os.environ if name.startswith("GOOGLE_")]:
            monkeypatch.delenv(name)
        account = dict.fromkeys(["private_key", "private_key_id", "client_email"], "dummy")
        account |= {"gcs_base_url": url, "disable_oauth": True}
        monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield objects


def test_an_object_that_is_stored_with_gzip_encoding_is_read(gcs, store):
    gcs |= {"p/a.log": gzip.compress(LOG), "p/b.txt": b"text"}
    assert texts_of("gs://docs/p/", store) == ({"a.log": LOG, "b.txt": b"text"}, {})
    gcs["p/c//d.txt"] = b"text"
    with pytest.raises(UsageError, match=r"because of the key 'p/c//d.txt'; rename that"):
        texts_of("gs://docs/p/", store)
