import json
import subprocess

import httpx
import pytest

from tests.support.forks import both_tiers
from tests.support.reference import assert_same, expected
from tests.support.services import free_port
from tests.support.stores import ADMIN, ADMIN_KEY, make_store

TEXT = "[MASK]の首都は東京です。 a+b&c"
REQUEST = json.dumps({"text": TEXT}, ensure_ascii=False)


@pytest.fixture(scope="module")
def torchserve(bundle, tmp_path_factory):
    store = make_store(tmp_path_factory.mktemp("store"), {"fill/1.0": bundle("bert"), "fill/2.0": bundle("distilbert")})
    management, metrics = free_port(), free_port()
    env = {"ANAUME_MANAGEMENT_PORT": str(management), "ANAUME_METRICS_PORT": str(metrics)}
    with (
        both_tiers(store, ANAUME_ADMIN_KEY=ADMIN_KEY, ANAUME_API_KEYS="inference", **env) as service,
        httpx.Client(base_url=f"http://127.0.0.1:{management}", headers=ADMIN, trust_env=False) as service.management,
    ):
        service.client.headers["Authorization"] = "Bearer inference"
        service.store, service.metrics_url = store, f"http://127.0.0.1:{metrics}/metrics"
        yield service


def assert_refused(response, status, kind, cause=""):
    body = response.json()
    assert (response.status_code, body.get("code"), body.get("type")) == (status, status, kind), body
    assert cause in body["message"]


@pytest.mark.parametrize(
    "flags",
    [
        ["-H", "Content-Type: application/json", "-d", REQUEST],
        ["-d", REQUEST],
        ["-d", TEXT],
        ["-H", "Content-Type: text/plain", "-d", TEXT],
        ["-T", "text.txt"],
        ["-T", "request.json"],
        ["-T", "notepad.txt"],
        ["-F", "data=@text.txt"],
        ["-F", "note=x", "-F", "data=@request.json;type=application/json"],
        ["-F", "body=@text.txt"],
        ["--data-urlencode", f"body={TEXT}"],
        ["--form-string", f"data={TEXT}"],
        ["--data-urlencode", f"data={TEXT}"],
        ["-d", "req-id=1", "--data-urlencode", f"data={REQUEST}"],
    ],
)
def test_every_way_that_curl_sends_a_text(torchserve, checkpoint, tmp_path, flags):
    (tmp_path / "text.txt").write_text(TEXT + "\n")
    (tmp_path / "notepad.txt").write_bytes(f"{TEXT}\r\n".encode("utf-16"))
    (tmp_path / "request.json").write_text(REQUEST)
    command = ["curl", "-sS", "--noproxy", "*", "-H", "Authorization: Bearer inference", *flags]
    answer = json.loads(subprocess.check_output([*command, f"{torchserve.url}/predictions/fill/1.0"], cwd=tmp_path))
    assert_same(answer, expected(checkpoint("bert"), TEXT))
    assert answer["masks"][0]["candidates"][0]["sequence"].endswith("a+b&c")


def test_errors_have_torchserves_shape(torchserve):
    post = torchserve.client.post
    assert_refused(post("/predictions/other", content=TEXT), 404, "ModelNotFoundException", "fill:2.0")
    assert_refused(post("/predictions/fill/3", json={"inputs": TEXT}), 404, "ModelNotFoundException")
    assert_refused(post("/predictions/fill", content="no mask"), 400, "BadRequestException", "[MASK]")
    assert_refused(post("/predictions/fill", content=REQUEST[:-1]), 400, "BadRequestException", "not valid JSON")
    assert_refused(post("/predictions/fill", content=TEXT.encode("cp932")), 400, "BadRequestException", "charset")
    assert_refused(post("/predictions/fill", files={"text": TEXT.encode()}), 400, "BadRequestException", "'data'")
    assert_refused(post("/predictions/fill", data={"text": TEXT}), 400, "BadRequestException", "'data'")
    for structured in ('["a [MASK]", "b [MASK]"]', "{'text': 'a [MASK]'}"):
        assert_refused(post("/predictions/fill", content=structured), 400, "BadRequestException", "JSON")
    for kind in ("multipart/form-data", "multipart/form-data; boundary=x"):
        broken = post("/predictions/fill", content=TEXT, headers={"Content-Type": kind})
        assert_refused(broken, 400, "BadRequestException", "form")
    assert_refused(torchserve.client.get("/predictions/fill"), 405, "MethodNotAllowedException")
    assert_refused(post("/predictions/fill", headers={"Authorization": "Bearer x"}), 400, "InvalidKeyException")


def test_a_models_life(torchserve, bundle):
    management = torchserve.management

    def answers_as():
        return torchserve.client.post("/predictions/new", content=TEXT).json().get("model")

    make_store(torchserve.store, {"new/1": bundle("bert")})
    assert "registered" in management.post("/models?url=new.mar&initial_workers=1&batch_size=8").json()["status"]
    make_store(torchserve.store, {"new/2": bundle("bert")})
    assert management.post("/models", json={"url": "new/2"}).status_code == 200
    assert_refused(management.post("/models?url=new/2"), 409, "ConflictStatusException")
    assert management.put("/models/new?min_worker=2").status_code == 200
    assert management.get("/models").json() == {
        "models": [{"modelName": "fill", "modelUrl": "fill/2.0"}, {"modelName": "new", "modelUrl": "new/1"}]
    }
    assert [each["modelVersion"] for each in management.get("/models/new/all").json()] == ["1", "2"]
    assert answers_as() == "new:1"
    assert_refused(management.delete("/models/new/1"), 403, "InvalidModelVersionException")
    assert management.put("/models/new/2/set-default").status_code == 200
    (described,) = management.get("/models/new").json()
    assert (answers_as(), described["modelVersion"], described["workers"][0]["status"]) == ("new:2", "2", "READY")
    assert [management.delete(path).status_code for path in ("/models/new/1", "/models/new")] == [200, 200]
    assert answers_as() is None
    assert_refused(management.get("/models/new"), 404, "ModelNotFoundException")
    assert management.post("/models?url=new&model_name=alias").status_code == 200
    answer = torchserve.client.post("/invocations?model_name=alias", json={"text": TEXT}).json()
    assert (answer["model"], management.delete("/models/alias/2").status_code) == ("alias:2", 200)


def test_registration_takes_no_url_and_no_way_out(torchserve, bundle):
    for url in (f"{torchserve.url}/fill.mar", f"file://{bundle('bert')}", str(bundle("bert")), "../fill.mar"):
        response = torchserve.management.post("/models", params={"url": url})
        assert_refused(response, 400, "BadRequestException", "inside the store")


def test_each_port_has_only_its_own_routes(torchserve):
    inference_key = {"Authorization": "Bearer inference"}
    assert_refused(torchserve.management.get("/models", headers=inference_key), 400, "InvalidKeyException")
    assert_refused(torchserve.management.post("/predictions/fill", content=TEXT), 404, "ResourceNotFoundException")
    assert torchserve.client.put("/models/fill/1.0/set-default", headers=ADMIN).status_code == 405
    assert torchserve.client.get("/admin/models").status_code == 401
    assert torchserve.client.get(torchserve.metrics_url.replace("metrics", "info")).status_code == 404


def test_metrics_go_by_torchserves_names(torchserve):
    def scrape(name, version='"default"'):
        lines = httpx.get(torchserve.metrics_url, params={"name[]": name}, trust_env=False).text.splitlines()
        samples = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        assert all(sample.startswith(name + "{") for sample in samples)
        return sum(float(value) for sample, value in samples.items() if version in sample or "model_" not in sample)

    names = ["ts_inference_requests_total", "Requests4XX", "ts_inference_latency_microseconds"]
    before = [scrape(name) for name in names]
    named = scrape(names[0], '"2.0"')
    torchserve.client.post("/predictions/fill/2.0", content=TEXT)
    for text in (TEXT, TEXT, TEXT, "no mask"):
        torchserve.client.post("/predictions/fill", content=text)
    torchserve.client.post("/invocations", json={"task": "score", "text": "The end."})
    requests, refused, microseconds = (scrape(name) - earlier for name, earlier in zip(names, before, strict=True))
    assert (requests, refused, scrape(names[0], '"2.0"') - named) == (4, 1, 1)
    assert microseconds > 3


def test_the_other_ports_are_off_unless_configured(service, anaume):
    listening = {each.laddr.port for each in service.family()[0].net_connections() if each.status == "LISTEN"}
    assert listening == {service.port}
    result = anaume("gateway", env={"ANAUME_MANAGEMENT_PORT": str(free_port())})
    assert (result.returncode, "needs ANAUME_ADMIN_KEY" in result.stderr) == (1, True)
