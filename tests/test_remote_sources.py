"""S3 and HTTP, against a moto server on loopback."""

import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3
import polars as pl
import pytest
from support import assert_same_results, free_port, running, wait_for_http

import evalcore
from evalcore.errors import OutsideFault

LOG = pl.DataFrame({"y": [0, 1, 0, 1], "s": [0.1, 0.8, 0.5, 0.3], "g": list("aabb")})
KEYS = {"label": "y", "models": {"m": "s"}, "by": "g"}
SECRET = "dummy-secret"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    port = free_port()
    absent = str(tmp_path_factory.mktemp("aws") / "absent")
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ALLOW_HTTP": "true",
        "AWS_CONFIG_FILE": absent,
        "AWS_SHARED_CREDENTIALS_FILE": absent,
    }
    with pytest.MonkeyPatch.context() as patch, running("moto.server", "-H", "127.0.0.1", "-p", port):
        for name, setting in settings.items():
            patch.setenv(name, setting)
        patch.delenv("AWS_PROFILE", raising=False)
        wait_for_http(settings["AWS_ENDPOINT_URL"])
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket="lake")
        yield client


def put(s3, key, frame):
    body = io.BytesIO()
    (frame.write_csv if key.endswith((".csv", ".txt")) else frame.write_parquet)(body)
    s3.put_object(Bucket="lake", Key=key, Body=body.getvalue())


def test_a_partitioned_prefix_is_read_and_cached(s3, tmp_path):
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


def test_a_missing_bucket_is_named(s3):
    with pytest.raises(evalcore.EvalcoreError, match=r"Cannot read s3://absent/log.*NoSuchBucket"):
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


@pytest.mark.parametrize(("status", "is_worth_retrying"), [(404, False), (429, True), (503, True)])
def test_a_busy_server_is_not_the_inputs_fault(status, is_worth_retrying):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(evalcore.EvalcoreError) as refusal:
            evalcore.evaluate(f"http://127.0.0.1:{server.server_port}/log.csv", **KEYS)
    assert isinstance(refusal.value, OutsideFault) == is_worth_retrying
