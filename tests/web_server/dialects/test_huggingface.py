import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import BadRequestError

from tests.support.forks import both_tiers
from tests.support.reference import expected, pipeline

ONE, TWO = "日本の首都は[MASK]です。", "[MASK]の首都は[MASK]です。"


def shape(value):
    return [shape(each) for each in value] if isinstance(value, list) else sorted(value)


def test_the_hubs_own_client_gets_the_pipelines_answers(service, checkpoint):
    client = InferenceClient(f"{service.url}/invocations", token="hf_not_needed_here")
    theirs = expected(checkpoint("ipadic"), ONE)[0]
    ours = client.fill_mask(ONE)
    assert [(each.token, each.token_str) for each in ours] == [(each["token"], each["token_str"]) for each in theirs]
    assert [each.score for each in ours] == pytest.approx([each["score"] for each in theirs], abs=1e-4)
    assert len(client.fill_mask(ONE, top_k=2)) == 2
    chosen = {each["token_str"]: each["score"] for each in pipeline(checkpoint("ipadic"))(ONE, targets=["東京", "森"])}
    found = {each.token_str: each.score for each in client.fill_mask(ONE, targets=["東京", "森"])}
    assert found == pytest.approx(chosen, rel=1e-3)
    with pytest.raises(BadRequestError, match=r"\[MASK\]"):
        client.fill_mask("マスクがない")


def test_one_url_fills_and_reports_and_still_needs_its_key(bundle):
    with both_tiers(bundle("ipadic"), ANAUME_API_KEYS="key") as service:
        client = InferenceClient(service.url, provider="hf-inference", token="key")
        assert (len(client.fill_mask(ONE)), client.health_check()) == (5, True)
        assert client.get_endpoint_info()["available"] == ["ipadic:1"]
        assert (service.status("/"), service.client.post("/", json={"inputs": ONE}).status_code) == (200, 401)


@pytest.mark.parametrize("inputs", [ONE, TWO, [ONE], [TWO], [ONE, ONE], [ONE, TWO]])
@pytest.mark.parametrize("parameters", [{}, {"top_k": 1}, {"targets": "森"}])
def test_the_nesting_is_the_pipelines(service, checkpoint, inputs, parameters):
    ours = service.client.post("/invocations", json={"inputs": inputs, "parameters": parameters}).json()
    assert shape(ours) == shape(pipeline(checkpoint("ipadic"))(inputs, **parameters))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp932"])
def test_it_is_recognised_in_any_encoding(service, encoding):
    body = f'{{"inputs": "{ONE}", "options": {{"wait_for_model": true}}}}'.encode(encoding)
    headers = {"Content-Type": f"application/json; charset={encoding.removesuffix('-sig')}"}
    answer = service.client.post("/invocations", content=body, headers=headers).json()
    assert answer[0]["sequence"].startswith("日本の首都は")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"inputs": 3}', "a text"),
        (b'{"inputs": "[MASK]", "top_k": 3}', "'parameters'"),
        (b'{"inputs": "[MASK]", "parameters": []}', "an object"),
        (b'{"inputs": "[MASK]", "parameters": {"topk": 3}}', "topk"),
        (b'{"inputs": "[MASK]", "parameters": {"top_k": 0}}', "top_k"),
        (b'{"inputs": ["[MASK]", "no mask"]}', "item 1"),
        (b'{"inputs": "[MASK]\\ud800"}', "surrogate"),
    ],
)
def test_a_bad_request_is_a_400_that_names_the_cause(service, body, cause):
    response = service.client.post("/invocations", content=body)
    assert response.status_code == 400
    assert cause in response.json()["error"]


def test_a_native_request_that_mentions_inputs_stays_native(service):
    assert service.client.post("/invocations", json={"text": "[MASK]", "targets": ["inputs"]}).json()["labels"]


@pytest.mark.parametrize(
    ("kind", "text", "targets"),
    [("bert", "a[MASK]c", ["b", "海", "##d"]), ("roberta", "Th<mask> of France", ["Ġcapital", "e", " is"])],
)
def test_targets_of_one_token_get_the_pipelines_scores_inside_a_word_too(checkpoint, bundle, kind, text, targets):
    theirs = pipeline(checkpoint(kind))(text, targets=targets)
    with both_tiers(bundle(kind)) as service:
        native = service.client.post("/invocations", json={"text": text, "targets": targets}).json()
        body = {"inputs": text, "parameters": {"targets": [*targets, "zqzq"]}}
        ours = [each for each in service.client.post("/invocations", json=body).json() if each["token_str"] != "zqzq"]
        again = service.client.post("/invocations", json={"inputs": text, "parameters": {"targets": targets}}).json()
    for found in (ours, again):  # The native answer, which is cached by now, must not be given instead.
        assert [(each["token"], each["token_str"]) for each in found] == [(e["token"], e["token_str"]) for e in theirs]
        assert [each["score"] for each in found] == pytest.approx([each["score"] for each in theirs], rel=1e-3)
    assert {each["token"] for each in native["masks"][0]["candidates"]} != {each["token"] for each in theirs}


def test_after_a_space_a_roberta_target_still_takes_that_space(checkpoint, bundle):
    text = "The <mask> of France"
    theirs = pipeline(checkpoint("roberta"))(text, targets=["Ġcapital", "Ġis"])
    with both_tiers(bundle("roberta")) as service:
        ours = service.client.post("/invocations", json={"inputs": text, "parameters": {"targets": ["capital", "is"]}})
    assert [each["score"] for each in ours.json()] == pytest.approx([each["score"] for each in theirs], rel=1e-3)


@pytest.mark.parametrize("options", ["parameters", "params"], ids=["hugging face", "mlflow"])
@pytest.mark.parametrize(
    ("texts", "targets", "limit"),
    [
        (10_000, 100, "10,000 requests; the limit is 2,000"),
        (90_000, 100, "90,000 requests; the limit is 2,000"),
        (2_000, 100, "counted once for each of its 2,000 texts"),
        (2_000, 5_000, "5,000 entries; the limit is 100"),
    ],
)
def test_limits_are_checked_before_the_options_are_repeated_for_each_text(service, options, texts, targets, limit):
    body = {"inputs": ["[MASK]"] * texts, options: {"targets": [f"{number:0100}" for number in range(targets)]}}
    before = service.client.get("/metrics").text
    response = service.client.post("/invocations", json=body)
    assert (response.status_code, limit in response.text) == (400, True), response.text
    assert forwarded(service.client.get("/metrics").text) == forwarded(before)


def forwarded(metrics):
    return [line for line in metrics.splitlines() if line.startswith('anaume_model_requests_total{route="/inferences"')]
