"""The Open Inference Protocol with Triton's own client, and KServe's `:predict`."""

import gzip
import json
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import tritonclient.http as triton

from anaume.settings import ModelServerSettings
from model_server.app import create_app
from model_server.engine import Engine
from model_server.server import open_registry
from tests.support.checkpoints import SENTENCES
from tests.support.forks import both_tiers
from tests.support.gated import GatedBackend, gateway_in_thread, in_thread
from tests.support.reference import expected, pipeline
from tests.support.services import wait_until
from tests.support.stores import ADMIN_KEY, make_store, manage

TEXTS = ["雨が[MASK]", "[MASK]が海"]
PINNED = '[keys.old]\nkey = "another-key-of-some-length"\nmodels = ["ja:1"]\n'
INFER = "/v2/models/ipadic/infer"


def tensor(name, values, **options):
    values = np.array(values, object)
    return triton.InferInput(name, values.shape, "BYTES").set_data_from_numpy(values, **options)


def strings(array):
    return [each.decode() if isinstance(each, bytes) else each for each in array.flat]


@pytest.fixture
def client(service):
    with triton.InferenceServerClient(f"127.0.0.1:{service.port}") as client:
        yield client


@pytest.mark.parametrize(
    ("texts", "how", "options"),
    [
        (TEXTS, {}, {}),
        ([[text] for text in TEXTS], {}, {"priority": 1, "timeout": 10**7, "sequence_id": 5, "model_version": "1"}),
        (TEXTS, {}, {"request_compression_algorithm": "gzip", "response_compression_algorithm": "gzip"}),
        (TEXTS, {"binary_data": False}, {"request_compression_algorithm": "deflate"}),
    ],
)
def test_tritons_client_gets_the_native_answers(client, service, texts, how, options):
    result = client.infer("ipadic", [tensor("any", texts, **how)], request_id="七", **options)
    native = service.client.post("/invocations", json=[{"text": text} for text in TEXTS]).json()
    assert strings(result.as_numpy("output-0")) == [answer["labels"][0] for answer in native]
    assert strings(result.as_numpy("labels")) == [label for answer in native for label in answer["labels"]]
    scores = [[each["score"] for each in answer["masks"][0]["candidates"]] for answer in native]
    assert result.as_numpy("scores") == pytest.approx(np.array(scores), abs=1e-6)
    assert [*map(result.get_response().get, ("id", "model_name", "model_version"))] == ["七", "ipadic", "1"]
    assert all("binary_data_size" in each["parameters"] for each in result.get_response()["outputs"])


def test_targets_parameters_and_chosen_outputs(client, service):
    outputs = [triton.InferRequestedOutput("scores"), triton.InferRequestedOutput("labels", binary_data=False)]
    result = client.infer("ipadic", [tensor("targets", ["山", "海が山"]), tensor("text", TEXTS[:1])], outputs=outputs)
    native = service.client.post("/invocations", json={"text": TEXTS[0], "targets": ["山", "海が山"]}).json()
    assert (result.get_output("labels")["data"], result.as_numpy("output-0")) == (native["labels"], None)
    assert client.infer("ipadic", [tensor("text", TEXTS)], parameters={"top_k": 2}).as_numpy("scores").shape == (2, 2)
    assert client.infer("ipadic", [tensor("text", [])]).as_numpy("labels").shape == (0, 0)
    with pytest.raises(triton.InferenceServerException, match="Array item 1: Nothing is masked") as raised:
        client.infer("ipadic", [tensor("text", [TEXTS[0], "雨"])])
    assert raised.value.status() == "400"


def test_health_and_metadata_respect_keys(bundle, tmp_path):
    store = make_store(tmp_path / "store", dict.fromkeys(["ja/1", "ja/2", "other/1"], bundle("bert")))
    (tmp_path / "keys.toml").write_text('[keys.app]\nkey = "a-key-of-some-length"\nmodels = ["ja"]\n' + PINNED)
    key = {"headers": {"x-api-key": "a-key-of-some-length"}}
    with (
        both_tiers(store, ANAUME_KEYS_FILE=str(tmp_path / "keys.toml")) as service,
        triton.InferenceServerClient(f"127.0.0.1:{service.port}") as client,
    ):
        assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("ja")) == (True, True, False)
        models = [("ja", ""), ("ja", "1"), ("ja", "3"), ("other", "")]
        assert [client.is_model_ready(*model, **key) for model in models] == [True, True, False, False]
        assert client.get_server_metadata(**key)["extensions"] == ["binary_tensor_data"]
        metadata, result = (
            client.get_model_metadata("ja", **key),
            client.infer("ja", [tensor("text", TEXTS)], headers=dict(key["headers"])),
        )
        assert (metadata["versions"], result.get_response()["model_version"]) == (["1", "2"], "2")
        described, given = metadata["outputs"], result.get_response()["outputs"]
        assert (
            len({str([(o["name"], o["datatype"], len(o["shape"])) for o in each]) for each in (described, given)}) == 1
        )
        assert service.client.get("/v1/models", **key).json() == {"models": ["ja"]}
        assert service.client.get("/v1/models/ja", **key).json() == {"name": "ja", "ready": True}
        assert service.client.get("/").json()["status"] == "alive"
        service.client.headers["x-api-key"] = "another-key-of-some-length"
        assert service.client.get("/v1/models").json() == {"models": ["ja:1"]}
        for name, status in {"ja": 404, "ja:1": 200, "ja:2": 404}.items():
            predicted = service.client.post(f"/v1/models/{name}:predict", json={"instances": TEXTS})
            ready = [service.status(route) for route in (f"/v1/models/{name}", f"/v2/models/{name}/ready")]
            assert [predicted.status_code, *ready] == [status] * 3


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_a_texts_blanks_are_decoded_together_as_in_kserve(bundle, checkpoint, kind):
    texts = [f"{text[:place]}[MASK][MASK]{text[place:]} [MASK]" for text in SENTENCES[:6] for place in (0, 3, 7)]
    best = [[mask[0] for mask in expected(checkpoint(kind), text)] for text in texts]
    theirs = [pipeline(checkpoint(kind)).tokenizer.decode([each["token"] for each in row]) for row in best]
    assert theirs != [" ".join(each["token_str"] for each in row) for row in best]
    with both_tiers(bundle(kind)) as service:
        assert (
            service.client.post(f"/v1/models/{kind}:predict", json={"instances": texts}).json()["predictions"] == theirs
        )


def test_a_switch_and_an_unload_fail_no_request_whose_blanks_are_yet_to_be_decoded(bundle, tmp_path):
    settings = ModelServerSettings(admin_key=ADMIN_KEY)
    registry = open_registry(make_store(tmp_path, {"ja/1": bundle("bert"), "ja/2": bundle("roberta")}), settings)
    old = registry.find("ja:2").model
    old.backend = backend = GatedBackend(old.backend)
    with (
        in_thread(create_app(Engine(registry, settings), settings, lambda: None)) as port,
        gateway_in_thread(f"http://127.0.0.1:{port}/inferences", ANAUME_ADMIN_KEY=ADMIN_KEY) as gateway,
        ThreadPoolExecutor() as pool,
    ):
        predict = partial(gateway.client.post, "/v1/models/ja:predict", json={"instances": ["a[MASK][MASK]"]})
        backend.hold()
        under_way = pool.submit(predict)
        assert backend.entered.wait(30)
        assert manage(gateway, "set-default", "ja:1").status_code == 200
        unloading = pool.submit(manage, gateway, "unload", "ja:2")
        wait_until(lambda: gateway.client.get("/info").json()["available"] == ["ja:1"])
        backend.open.set()
        assert (unloading.result().status_code, under_way.result().json()) == (200, predict().json())


def test_predict_answers_each_texts_best_word(service):
    texts = TEXTS
    native = service.client.post("/invocations", json=[{"text": text} for text in texts]).json()
    best = [answer["labels"][0] for answer in native]
    for sent in (texts, [{"data": texts[0]}, {"body": texts[1]}]):
        assert service.client.post("/v1/models/ipadic:predict", json={"instances": sent}).json() == {
            "predictions": best
        }
    for sent in (texts, []):
        assert service.client.post("/v1/models/other:predict", json={"instances": sent}).status_code == 404
    assert service.client.post("/v1/models/ipadic:predict", json=texts).status_code == 400


def message(binary=b"", top=None, **changes):
    given = {"parameters": {"binary_data_size": len(binary)}} if binary else {"data": ["[MASK]"]}
    head = json.dumps({"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1]} | given | changes]} | (top or {}))
    return {"content": head.encode() + binary, "headers": {"Inference-Header-Content-Length": str(len(head))}}


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ({"json": []}, "the body"),
        (message(shape=[-1]), "inputs.0.shape.0"),
        (message(shape=[2]), "must hold 2 strings"),
        (message(shape=[2, 2]), "[n] or [n, 1]"),
        (message(shape=[10**9]), "the limit is 2,000"),
        (message(datatype="INT64", data=[101]), "not token ids"),
        (message(name="targets"), "one input with the texts"),
        (message(top={"outputs": [{"name": "logits"}]}), "The outputs are"),
        (message(top={"parameters": {"topk": 1}}), "Unknown parameter 'topk'"),
        (message(top={"id": "\ud800"}), "id"),
        (message(b"\x01\0"), "ends inside"),
        (message(struct.pack("<I", 99) + b"a"), "ends inside"),
        (message(struct.pack("<I", 1) + b"\xff"), "not UTF-8"),
        (message(bytes(8)), "must hold 1 strings"),
        (message(bytes(4), parameters={"binary_data_size": 5}), "cannot fill"),
        (message(bytes(5), parameters={"binary_data_size": 4}), "belong to no input"),
        (message() | {"headers": {"Inference-Header-Content-Length": "999"}}, "number of bytes"),
        (message() | {"headers": {"Content-Encoding": "gzip"}}, "not valid gzip"),
        ({"content": gzip.compress(bytes(7 << 20)), "headers": {"Content-Encoding": "gzip"}}, "Decompressed"),
    ],
)
def test_a_bad_message_is_told_its_cause(service, sent, cause):
    response = service.client.post(INFER, **sent)
    assert (response.status_code in (400, 413), cause in response.json()["error"]) == (True, True), response.text
