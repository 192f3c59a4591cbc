import csv
import functools
import io
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import boto3
import httpx
import pytest
from botocore.config import Config

from tests.support.forks import both_tiers, gateway_to
from tests.support.reference import assert_error, assert_same, expected
from tests.support.services import ANAUME, free_port, started, wait_until
from tests.support.stores import make_store, size_of, spoil

TEXT = "日本の首都は[MASK]です。"
JSON_LINES, CSV = {"Content-Type": "application/jsonlines"}, {"Content-Type": "text/csv"}


@pytest.fixture
def runtime():
    """boto3, pointed at what SageMaker does between a caller and a container."""
    servers = []

    def connect(container):
        class Forward(BaseHTTPRequestHandler):
            def do_POST(self):
                target = self.headers["X-Amzn-SageMaker-Target-Model"]
                answer = httpx.post(
                    container + (f"/models/{target}/invoke" if target else "/invocations"),
                    content=self.rfile.read(int(self.headers["Content-Length"])),
                    headers={name: self.headers[name] for name in ("Content-Type", "Accept") if name in self.headers},
                    trust_env=False,
                    verify=False,
                )
                failure = {"OriginalStatusCode": answer.status_code, "OriginalMessage": answer.text}
                body = answer.content if answer.is_success else json.dumps(failure).encode()
                self.send_response(200 if answer.is_success else 424)
                self.send_header("Content-Type", answer.headers["content-type"])
                self.send_header("x-amzn-ErrorType", "" if answer.is_success else "ModelError")
                self.end_headers()
                self.wfile.write(body)

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Forward))
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        return boto3.Session("none", "none", region_name="ap-northeast-1").client(
            "sagemaker-runtime", endpoint_url=f"http://127.0.0.1:{server.server_port}", config=Config(proxies={})
        )

    yield connect
    for server in servers:
        server.shutdown()
        server.server_close()


def test_invoke_endpoint(service, runtime, checkpoint):
    client = runtime(service.url)
    for options in ({}, {"ContentType": "application/json", "Accept": "*/*", "CustomAttributes": "trace=1"}):
        response = client.invoke_endpoint(EndpointName="anaume", Body=json.dumps({"text": TEXT}), **options)
        assert_same(json.load(response["Body"]), expected(checkpoint("ipadic"), TEXT))
    with pytest.raises(client.exceptions.ModelError) as raised:
        client.invoke_endpoint(EndpointName="anaume", Body=b'{"text": "no mask"}')
    assert raised.value.response["OriginalStatusCode"] == 422
    assert "[MASK]" in raised.value.response["OriginalMessage"]


def test_execution_parameters_are_ones_that_sagemaker_accepts(service):
    given = service.client.get("/execution-parameters").json()
    assert given["BatchStrategy"] == "MULTI_RECORD"
    assert 1 <= given["MaxPayloadInMB"] <= 6
    assert 1 <= given["MaxConcurrentTransforms"] * given["MaxPayloadInMB"] <= 100


def test_json_lines_get_one_line_each_in_order(tiers):
    texts = [f"{number}番目\u2028の[MASK]\n。" for number in range(300)]
    lines = [json.dumps({"text": text}, ensure_ascii=False).encode() for text in texts]
    bad = {
        3: b"{",
        7: b"",
        64: b'{"text": "no mask"}',
        65: b'{"text": "\xff[MASK]"}',
        299: b'{"model": "x", "text": "a"}',
    }
    body = b"\r\n".join(bad.get(number, line) for number, line in enumerate(lines)) + b'\n{"inputs": "[MASK]"}\n'
    # The records find their lane full: they must wait for room, and not be refused.
    model, gateway = tiers(queue_tokens=400)
    model.backend.hold()
    for _ in range(8):
        gateway.later([{"text": "雨[MASK]"}] * 50)
    wait_until(lambda: model.queue.tokens == 8 * 50 * 4)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(gateway.client.post, "/invocations", content=b"\xef\xbb\xbf" + body, headers=JSON_LINES)
        wait_until(lambda: 'route="/inferences",status="429"' in gateway.client.get("/metrics").text)
        model.backend.open.set()
    response = call.result()
    assert response.headers["content-type"] == "application/jsonlines"
    *answers, in_pipeline_shape = map(json.loads, response.content.removesuffix(b"\n").split(b"\n"))
    assert len(in_pipeline_shape) == 5
    for number, (text, answer) in enumerate(zip(texts, answers, strict=True)):
        if number in bad:
            assert set(answer) == {"error", "code", "request_id"}
        else:
            assert answer["masks"][0]["candidates"][0]["sequence"].startswith(text.partition("[MASK]")[0])


@pytest.mark.parametrize(("encoding", "charset"), [("utf-8", ""), ("utf-16", ""), ("cp932", "; charset=Shift_JIS")])
def test_csv_gets_one_row_each(service, checkpoint, encoding, charset):
    rows = [
        "text,mask_index",
        TEXT,
        f'"Yes, {TEXT}"',
        f"Yes, {TEXT}",
        "",
        '"open',
        "日本の首都は東京です。,5.0",
        f"{TEXT},",
    ]
    body, headers = "\r\n".join(rows).encode(encoding), {"Content-Type": f"text/csv{charset}"}
    response = service.client.post("/invocations", content=body, headers=headers)
    assert response.headers["content-type"] == "text/csv"
    table = list(csv.reader(response.text.splitlines()))
    assert [len(row) for row in table] == [11] * len(rows)
    assert [bool(row[10]) for row in table] == [True, False, False, True, True, True, False, False]
    theirs = expected(checkpoint("ipadic"), TEXT)[0]
    for row in (table[1], table[6], table[7]):
        assert row[0:10:2] == [each["token_str"] for each in theirs]
        assert list(map(float, row[1:10:2])) == pytest.approx([each["score"] for each in theirs], abs=1e-4)
    as_json = service.client.post("/invocations", content=body, headers=headers | {"Accept": "application/jsonlines"})
    assert_same(json.loads(as_json.text.splitlines()[1]), [theirs])


def test_a_transform_job_loses_no_file_to_a_bad_record_or_a_full_queue(bundle):
    good, bad = json.dumps({"inputs": TEXT}), json.dumps({"inputs": "no mask"})
    bodies = ["\n".join([good, bad] * 40), bad, json.dumps({"inputs": TEXT}, indent=2)] * 6
    env = {"SAGEMAKER_BATCH": "true", "ANAUME_QUEUE_TOKENS": "400", "ANAUME_CACHE_SIZE": "0", "NUM_WORKER": "1"}
    with both_tiers(bundle("ipadic"), **env) as service, ThreadPoolExecutor(4) as pool:
        post = functools.partial(service.client.post, "/invocations", headers={"Content-Type": "application/json"})
        responses = list(pool.map(lambda body: post(content=body), bodies))
    assert {(each.status_code, each.headers["content-type"]) for each in responses} == {(200, "application/json")}
    refused = [["error" in json.loads(line) for line in each.text.splitlines()] for each in responses]
    assert refused == [[False, True] * 40, [True], [False]] * 6


def post_lines(service, records):
    body = "".join(json.dumps(record) + "\n" for record in records)
    return list(map(json.loads, service.client.post("/invocations", content=body, headers=JSON_LINES).iter_lines()))


def test_a_record_may_carry_the_callers_own_fields_or_be_a_bare_string(service, checkpoint):
    own = {"id": 1, "target_id": "a", "mode": None, "topic": {"text": 1}, "text_en": "x", "label": "\ud800"}
    records = [
        own | {"inputs": TEXT, "parameters": {"top_k": 2}},
        own | {"text": TEXT, "top_k": 2},
        TEXT,
        [TEXT, own | {"text": TEXT}],
    ]
    pipeline_shaped, native, bare, array = post_lines(service, records)
    theirs = expected(checkpoint("ipadic"), TEXT)
    assert [each["token"] for each in pipeline_shaped] == [each["token"] for each in theirs[0][:2]]
    assert_same(native, [theirs[0][:2]])
    for answer in (bare, *array):
        assert_same(answer, theirs)
    assert_error(service.client.post("/invocations", json={"id": 1, "text": TEXT}), 422, "invalid_request", "'id'")


def test_a_near_miss_of_our_own_fields_is_still_refused_in_a_record(service):
    meant = {
        "top_n": "top_k",
        "topk": "top_k",
        "topK": "top_k",
        "Top-K": "top_k",
        "target": "targets",
        "tragets": "targets",
    }
    meant |= {"maskIndex": "mask_index", "mask_idx": "mask_index", "spans": "span", "parameter": "parameters"}
    for text_field in ("text", "inputs"):
        answers = post_lines(service, [{text_field: TEXT, name: 1} for name in meant])
        for (name, field), answer in zip(meant.items(), answers, strict=True):
            assert f"Unknown field {name!r}. If it means {field!r}" in answer["error"]
    misplaced = [{"inputs": TEXT, "top_k": 1}, {"text": TEXT, "parameters": {}}, {"id": 1, "sentence": TEXT}]
    for answer, cause in zip(post_lines(service, misplaced), ["'top_k'", "'parameters'", "'sentence'"], strict=True):
        assert cause in answer["error"]


def test_a_fault_of_the_service_fails_the_whole_request():
    with gateway_to(f"http://127.0.0.1:{free_port()}/inferences", ready="/") as gateway:
        assert_error(gateway.client.post("/invocations", content=TEXT, headers=CSV), 503, "unavailable")


def test_the_multi_model_contract(bundle, checkpoint, runtime, tmp_path):
    kinds = {"9f2c": "bert", "a:b": "distilbert", "third": "bert", "bad": "bert"}
    root = make_store(tmp_path / "models", {f"{name}/model": bundle(kind) for name, kind in kinds.items()})
    spoil(root / "bad/model")
    port, spare = free_port(), free_port()
    env = {
        "SAGEMAKER_MULTI_MODEL": "true",
        "SAGEMAKER_BIND_TO_PORT": str(port),
        "SAGEMAKER_SAFE_PORT_RANGE": f"{spare}-{spare}",
        "PORT": "1",
        "ANAUME_MEMORY_BUDGET": str(size_of(bundle("bert")) * 5 // 2),
    }
    with started([ANAUME, "serve", root], port, env) as service:
        client = service.client

        def load(name, url=None):
            return client.post("/models", json={"model_name": name, "url": url or str(root / name / "model")})

        assert str(spare) in service.tier("model-server")[0].cmdline()
        assert client.get("/models").json() == {"models": []}
        assert_error(load("bad"), 422, "bad_bundle", "self-check")
        assert_error(load("outside", str(bundle("bert"))), 422, "invalid_request", "inside the store")
        assert [load(name).status_code for name in ("9f2c", "a:b", "9f2c", "third")] == [200, 200, 409, 507]
        summaries = [{"modelName": name, "modelUrl": str(root / name / "model")} for name in ("9f2c", "a:b")]
        assert client.get("/models/a:b").json() == summaries[1]
        first = client.get("/models", params={"limit": 1}).json()
        rest = client.get("/models", params={"next_page_token": first["nextPageToken"]}).json()
        assert (first["models"], rest) == (summaries[:1], {"models": summaries[1:]})
        for name in ("9f2c", "a:b"):
            body = json.dumps({"text": TEXT})
            answer = runtime(service.url).invoke_endpoint(EndpointName="many", TargetModel=name, Body=body)
            assert_same(json.load(answer["Body"]), expected(checkpoint(kinds[name]), TEXT))
        past_the_url = client.post("/models/9f2c/invoke", json={"text": TEXT, "model": "a:b"})
        assert_error(past_the_url, 422, "invalid_request", "URL names")
        assert client.delete("/models/9f2c").status_code == 200
        gone = [client.get("/models/9f2c"), client.delete("/models/9f2c")]
        gone += [
            client.post("/models/9f2c/invoke", **body)
            for body in ({"json": {"text": TEXT}}, {"json": {"inputs": TEXT}})
        ]
        for response in [*gone, client.post("/models/9f2c/invoke", content=TEXT, headers=CSV)]:
            assert_error(response, 404, "unknown_model")
            assert "a:b" not in response.text
        assert load("third").status_code == 200


def test_the_manuals_calls_fit_the_aws_api(monkeypatch):
    """botocore validates each call's parameters; only the answers are made up."""
    page = (Path(__file__).parents[3] / "docs/aws.md").read_text()
    session, called = boto3.Session("none", "none", region_name="ap-northeast-1"), []

    def answer(model, **_):
        called.append(model.name)
        return SimpleNamespace(status_code=200), {"EndpointStatus": "InService", "Body": io.StringIO('{"labels": []}')}

    session.events.register("before-call", answer)
    monkeypatch.setattr(boto3, "client", functools.partial(session.client, endpoint_url="http://127.0.0.1:1"))
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert {"CreateEndpoint", "InvokeEndpoint", "CreateTransformJob", "CreateProcessingJob"} <= set(called)
