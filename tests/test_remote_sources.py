"""S3 and HTTP, against a moto server on loopback."""

import gzip
import io
import threading
import traceback
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import polars as pl
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from support import AWS_SECRET as SECRET
from support import assert_same_results, evaluate, value

import evalcore
from evalcore.errors import OutsideFault
from evalcore.filesystems import list_files
from evalcore.sizes import Sizes

pytestmark = pytest.mark.usefixtures("no_resampling")

LOG = pl.DataFrame({"y": [0, 1, 0, 1], "s": [0.1, 0.8, 0.5, 0.3], "g": list("aabb")})
KEYS = {"label": "y", "models": {"m": "s"}, "by": "g"}


def put(s3, key, frame):
    body = io.BytesIO()
    (frame.write_csv if key.endswith((".csv", ".txt")) else frame.write_parquet)(body)
    s3.put_object(Bucket="lake", Key=key, Body=body.getvalue())


def test_a_partitioned_prefix_is_read_and_cached(s3, tmp_path, no_pictures):
    put(s3, "log/g=a/part 1.parquet", LOG[:2].drop("g"))
    put(s3, "log/g=b/part.csv", LOG[2:].drop("g"))
    for other in ("log/_temporary/part.parquet", "log-old/part.parquet"):
        put(s3, other, LOG)
    for source in ("s3://lake/log", "s3://lake/log/", "s3://lake/log/g=[ab]/*"):
        assert_same_results(evalcore.evaluate(source, **KEYS), evalcore.evaluate(LOG, **KEYS))
    assert evalcore.evaluate("s3://lake/log/**/*.parquet", **KEYS).run["rows_used"] == 2
    evalcore.evaluate("s3://lake/log", output=tmp_path, **KEYS)
    put(s3, "log/g=b/part.csv", LOG[:2].drop("g"))
    again = evalcore.evaluate("s3://lake/log", output=tmp_path, **KEYS)
    assert (again.run["files_read"], again.run["files_reused"]) == (1, 1)
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_data_that_a_prefix_would_lose_is_refused(s3):
    for key in ("mixed/a.parquet", "mixed/b.txt", "mixed/c.orc", "mixed/README.md"):
        put(s3, key, LOG)
    with pytest.raises(evalcore.EvalcoreError, match=r"would not be read: s3://lake/mixed/b\.txt, .*c\.orc\. "):
        evalcore.evaluate("s3://lake/mixed", **KEYS)
    assert evalcore.evaluate(["s3://lake/mixed/*.parquet", "s3://lake/mixed/*.txt"], **KEYS).run["rows_used"] == 8


def test_a_delta_table(s3):
    LOG[:1].write_delta("s3://lake/table")
    LOG.write_delta("s3://lake/table", mode="overwrite")
    assert_same_results(evalcore.evaluate("s3://lake/table", **KEYS), evalcore.evaluate(LOG, **KEYS))
    LOG.write_delta("s3://lake/parts", delta_write_options={"partition_by": ["g"]})
    with pytest.raises(evalcore.EvalcoreError, match=r"part of a Delta table.* Give s3://lake/parts as"):
        evalcore.evaluate("s3://lake/parts/g=a", **KEYS)


def test_an_iceberg_table(s3, tmp_path):
    catalog = SqlCatalog(
        "test",
        uri=f"sqlite:///{tmp_path}/catalog.db",
        warehouse="s3://lake/warehouse",
        **{"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"},
    )
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", LOG.to_arrow().schema)
    table.append(LOG[:1].to_arrow())
    table.overwrite(LOG.to_arrow())
    assert_same_results(evalcore.evaluate(table.location(), **KEYS), evalcore.evaluate(LOG, **KEYS))
    with pytest.raises(evalcore.EvalcoreError, match="part of an Iceberg table"):
        evalcore.evaluate(f"{table.location()}/data", **KEYS)


def test_a_public_bucket_needs_no_keys(s3, monkeypatch):
    s3.create_bucket(Bucket="public", ACL="public-read", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    s3.put_object(Bucket="public", Key="log/a.csv", Body=LOG.write_csv().encode(), ACL="public-read")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert evalcore.evaluate("s3://public/log", **KEYS).run["rows_used"] == 4


def test_a_large_file_is_read_by_ranges_of_its_rows(s3):
    random = np.random.default_rng(0)
    log = pl.DataFrame({"y": random.random(9000) < 0.4, "s": random.random(9000), "g": random.choice(list("ab"), 9000)})
    put(s3, "large.parquet", log.with_columns(unused=pl.Series([random.bytes(1000) for _ in range(9000)])))
    for url in (
        "s3://lake/large.parquet",
        s3.generate_presigned_url("get_object", {"Bucket": "lake", "Key": "large.parquet"}),
    ):
        assert_same_results(evaluate(url, sizes=Sizes(rows_per_partition=5000), **KEYS), evaluate(log, **KEYS))


def test_a_missing_bucket_is_named(s3):
    with pytest.raises(evalcore.EvalcoreError, match=r"Cannot read s3://absent/log.*does not exist"):
        evalcore.evaluate("s3://absent/log", **KEYS)


@pytest.mark.parametrize("key", ["signed.csv", "signed.parquet"])
def test_a_signature_reaches_neither_results_nor_messages(s3, key):
    put(s3, key, LOG)
    url = s3.generate_presigned_url("get_object", {"Bucket": "lake", "Key": key})
    result = evalcore.evaluate(url, **KEYS)
    assert_same_results(result, evalcore.evaluate(LOG, **KEYS))
    with pytest.raises(evalcore.EvalcoreError, match=key) as refusal:
        evalcore.evaluate(url, **KEYS | {"label": "absent"})
    assert "Signature" in url and "Signature" not in result.run["spec"] + str(refusal.value)


@contextmanager
def serving(answer):
    """`answer` takes a request's path and gives a status, headers and a body. It knows nothing of ranges."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self.path)
            self.send_response(status)
            for name, text in ({"Content-Length": len(body), "ETag": '"same"'} | headers).items():
                self.send_header(name, str(text))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


CSV = LOG.write_csv().encode()


@pytest.mark.parametrize(("status", "is_worth_retrying"), [(404, False), (503, True)])
def test_a_busy_server_is_not_the_inputs_fault(status, is_worth_retrying):
    with serving(lambda path: (status, {}, b"")) as server, pytest.raises(evalcore.EvalcoreError) as refusal:
        evalcore.evaluate(f"{server}/log.csv?token={SECRET}", **KEYS)
    assert isinstance(refusal.value, OutsideFault) == is_worth_retrying and SECRET not in str(refusal.value)


def test_a_first_request_that_fails_is_retried():
    statuses = iter([503, 429])
    with serving(lambda path: (next(statuses, 200), {}, CSV)) as server:
        assert evalcore.evaluate(f"{server}/log.csv", **KEYS).run["rows_used"] == 4


def test_a_listing_that_fails_at_first_is_retried(s3, monkeypatch):
    answers = iter([(503, {}, b"<Error><Code>SlowDown</Code></Error>")])
    listing = b"<ListBucketResult><Contents><Key>busy/a.csv</Key><Size>1</Size></Contents></ListBucketResult>"
    with serving(lambda path: next(answers, (200, {}, listing))) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server)
        assert list(list_files("s3://lake/busy")) == ["s3://lake/busy/a.csv"]


def test_a_connection_that_closes_early_is_an_outside_fault_and_nothing_is_cached(tmp_path, no_pictures):
    whole = pl.concat([LOG] * 100_000).write_csv().encode()
    bodies = [whole[: len(whole) // 2 + 3]]
    with serving(lambda path: (200, {"Content-Length": len(whole)}, bodies[-1])) as server:
        with pytest.raises(OutsideFault):
            evalcore.evaluate(f"{server}/log.csv", output=tmp_path, **KEYS)
        bodies.append(whole)
        assert evalcore.evaluate(f"{server}/log.csv", output=tmp_path, **KEYS).run["rows_used"] == 400_000


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "export"])
def test_a_servers_compression_and_a_url_without_a_suffix(name):
    with serving(lambda path: (200, {"Content-Encoding": "gzip"}, gzip.compress(CSV))) as server:
        assert_same_results(evalcore.evaluate(f"{server}/{name}", **KEYS), evalcore.evaluate(LOG, **KEYS))


def test_a_query_tells_files_apart_but_a_signature_does_not(tmp_path, no_pictures):
    def answer(path):
        return 200, {}, (LOG if "day=1" in path else LOG.with_columns(y=1 - pl.col("y"))).write_csv().encode()

    with serving(answer) as server:
        for signature, read in (("a", 2), ("b", 0)):
            urls = [f"{server}/log.csv?day={day}&X-Amz-Signature={signature}" for day in (1, 2)]
            result = evalcore.evaluate(urls, output=tmp_path, **KEYS)
            assert (result.run["files_read"], value(result, "roc_auc")) == (read, 0.5)


@pytest.mark.parametrize("padding", [0, 9_000_000])
def test_parquet_from_a_server_without_ranges_is_read_if_small_and_shows_no_secret(padding):
    LOG.with_columns(pl.Series("unused", [np.random.default_rng(0).bytes(padding), b"", b"", b""])).write_parquet(
        body := io.BytesIO()
    )
    with serving(lambda path: (200, {}, body.getvalue())) as server:
        url = f"{server}/log.parquet?Signature={SECRET}"
        if not padding:
            assert evalcore.evaluate(url, **KEYS).run["rows_used"] == 4
            return
        with pytest.raises(evalcore.EvalcoreError, match="cannot send a part") as refusal:
            evalcore.evaluate(url, **KEYS)
    assert SECRET not in "".join(traceback.format_exception(refusal.value, limit=0))
