"""Against moto's S3 server, on loopback."""

import gzip
import json
import os
import sys
import uuid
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
