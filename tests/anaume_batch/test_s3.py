"""Against moto's S3 server, on loopback."""

import gzip
import json
import os
import re
import sys
import threading
import uuid
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest

from tests.anaume_batch.jobs import assert_same, parse_lines, running, wait_for
from tests.support.services import free_port, started


@pytest.fixture(scope="module")
def server():
    port = free_port()
    with started([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port, ready="/") as service:
        yield service


@pytest.fixture
def s3(server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    settings = {"ENDPOINT_URL": server.url, "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}
    settings |= {"DEFAULT_REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
    for name, value in (settings | {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    client, bucket = boto3.Session().client("s3"), uuid.uuid4().hex
    client.create_bucket(Bucket=bucket)
    return SimpleNamespace(
        url=f"s3://{bucket}",
        put=lambda key, body: client.put_object(Bucket=bucket, Key=key, Body=body),
        get=lambda key: client.get_object(Bucket=bucket, Key=key)["Body"].read().decode(),
        listing=lambda: [item["Key"] for item in client.list_objects_v2(Bucket=bucket).get("Contents", [])],
    )


def test_a_killed_job_resumes_from_what_is_in_the_bucket(batch, model, unbroken, s3):
    source, expected = unbroken(6000)
    s3.put("in.jsonl.gz", gzip.compress(source.read_bytes()))
    ends = f"{s3.url}/in.jsonl.gz", f"{s3.url}/[a]/out.jsonl"
    with running(*ends, "--model", model) as job:
        wait_for(job, lambda: sum(key.endswith(".part") for key in s3.listing()) >= 2)
    part, *_ = (key for key in s3.listing() if key.endswith(".part"))
    s3.put(part, b"damaged")
    assert "is damaged" in batch(*ends, code=1).stderr
    assert "[a]/out.jsonl" not in s3.listing()
    assert "Earlier runs did 5,500." in batch(*ends, code=4).stderr
    assert_same(parse_lines(s3.get("[a]/out.jsonl")), expected)
    assert s3.listing() == ["[a]/.out.jsonl.anaume/job.json", "[a]/out.jsonl", "in.jsonl.gz"]


def test_pages_go_from_one_prefix_to_another(batch, s3):
    s3.put("in/a/1.txt", "雨が\r\n降る。".encode())
    job = f"{s3.url}/in/", f"{s3.url}/out/", "--task", "correct", "--confusion", "山|海"
    assert "name a folder within" in batch(job[0], s3.url, *job[2:], code=1).stderr
    batch(*job)
    assert "Earlier runs did 1." in batch(*job).stderr
    assert (s3.listing(), s3.get("out/a/1.txt")) == (
        [".out.anaume/job.json", "in/a/1.txt", "out/a/1.txt"],
        "雨が\r\n降る。",
    )


def test_a_prefix_and_a_manifest(batch, s3):
    s3.put("in/", b"")
    s3.put("in/a [1].csv", "id,text\r\n1,雨が[MASK]ている\r\n".encode("cp932"))
    s3.put("in/b/c.txt", "雪が[MASK]\n".encode())
    s3.put("in-other.txt", b"[MASK]\n")
    s3.put("list", json.dumps([{"prefix": f"{s3.url}/in/"}, "b/c.txt", "a [1].csv"], indent=2).encode())
    expected = [("a [1].csv", "雨が[MASK]ている"), ("b/c.txt", "雪が[MASK]")]
    for source, order in (("in/", expected), ("list", expected[::-1])):
        records = parse_lines(batch(f"{s3.url}/{source}", "-").stdout)
        assert [(record["file"], record["input"]["text"]) for record in records] == order


def test_nothing_in_the_bucket_is_overwritten(batch, s3):
    s3.put("in/a.jsonl", b'{"text": "[MASK]"}')
    s3.put("out.csv", b"precious")
    assert "inside the input folder" in batch(f"{s3.url}/in", f"{s3.url}/in/a.jsonl", "--force", code=1).stderr
    assert "--force" in batch(f"{s3.url}/in", f"{s3.url}/out.csv", code=1).stderr
    assert (s3.listing(), s3.get("out.csv")) == (["in/a.jsonl", "out.csv"], "precious")


def test_failures_of_s3_are_named(batch, s3, monkeypatch):
    assert "No such bucket" in batch("-", "s3://absent/out.csv", input="[MASK]", code=1).stderr
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "Unable to locate credentials" in batch(f"{s3.url}/in", "-", code=1).stderr


def test_the_manuals_policy_allows_all_that_a_job_asks_of_s3(batch, s3, server):
    manual = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    policy = json.loads(re.search(r'```json\n([^`]*"s3:ListBucket"[^`]*)```', manual)[1])
    s3.put("in/a.txt", b"[MASK]\n")
    before = len(server.output)
    batch(f"{s3.url}/in/", f"{s3.url}/out/answers.jsonl")
    actions = {
        "HEAD": "GetObject",
        "GET": "GetObject",
        "PUT": "PutObject",
        "POST": "PutObject",
        "DELETE": "DeleteObject",
    }
    calls = re.findall(r"(HEAD|GET|PUT|POST|DELETE) /\w+(/[^? ]+)?", server.output[before:])
    asked = {("s3:" + (actions[method] if key else "ListBucket"), f"arn:aws:s3:::bucket{key}") for method, key in calls}
    allowed = [
        (action, resource)
        for each in policy["Statement"]
        for action in listed(each["Action"])
        for resource in listed(each["Resource"])
    ]
    assert [call for call in asked if not any(all(map(fnmatchcase, call, rule)) for rule in allowed)] == []
    # Only a failure in the middle of a large upload needs the last one.
    assert {action for action, _ in allowed} - {action for action, _ in asked} == {"s3:AbortMultipartUpload"}


def listed(value):
    return value if isinstance(value, list) else [value]


def test_a_denial_names_the_permission_that_is_easy_to_miss(batch, s3, monkeypatch):
    class Deny(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

    with ThreadingHTTPServer(("127.0.0.1", 0), Deny) as denying:
        threading.Thread(target=denying.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{denying.server_port}")
        error = batch("-", "s3://bucket/out/a.csv", input="[MASK]", code=1).stderr
        denying.shutdown()
    assert error.count("s3:ListBucket") == 1
