"""Sparse models as they are published: each layout against sentence-transformers, which wrote it."""

import json
import shutil

import httpx
import pytest

from anaume.errors import Disagreement, InvalidRequest
from model_server.backends.onnx import OnnxBackend
from tests.support.checkpoints import SENTENCES, edit_json, make_checkpoint
from tests.support.engine import ask
from tests.support.gated import gated_server
from tests.support.hub import local_hub
from tests.support.sparse import TOLERANCES, assert_vector, encoder, save_sparse, vectors
from tests.support.tracing import assert_refused
from tracing import plan, verify
from tracing.options import TraceOptions
from tracing.sources.identity import is_checkpoint, state_of
from tracing.trace import trace

TEXTS = [SENTENCES[0][:12], "The ferry, the ferry", "雨"]
PROMPTS = {"query": "雨の ", "document": "森: ", "title": "東京 "}
GENERAL, POOLING = "config_sentence_transformers.json", "1_SpladePooling/config.json"
TABLE = "query_0_SparseStaticEmbedding"


@pytest.fixture(scope="module")
def saved(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sparse")
    return {
        "plain": save_sparse(checkpoint("bert"), folder / "plain"),
        "router": save_sparse(checkpoint("ipadic"), folder / "router", with_table=True, prompts=PROMPTS),
    }


@pytest.fixture
def copy(saved, tmp_path):
    return lambda layout: shutil.copytree(saved[layout], tmp_path / "source")


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out/bundle"


def assert_encodes_as(bundle, source, tolerance=1e-4):
    for side in ("document", "query"):
        answers = ask(bundle, [{"task": "sparse", "text": text, "query": side == "query"} for text in TEXTS])
        for ours, theirs in zip(answers, vectors(source, TEXTS, side), strict=True):
            assert_vector(ours, theirs, tolerance)


def test_activation_prompts_length_and_greatest_size_are_followed(checkpoint, tmp_path, out):
    settings = {"network": {"max_seq_length": 32}, "pooling": {"activation_function": "log1p_relu"}}
    source = save_sparse(checkpoint("bert"), tmp_path / "source", **settings, prompts=PROMPTS, max_active_dims=40)
    assert trace(str(source), out, TraceOptions(precision="fp32")).max_tokens == 32
    assert_encodes_as(out, source)
    titled, bare = ask(
        out, [{"task": "sparse", "text": "雨", "prompt_name": name, "top_k": 50} for name in ("title", "")]
    )
    assert_vector(titled, vectors(source, ["雨"], None, prompt_name="title", max_active_dims=50)[0])
    assert_vector(bare, vectors(source, ["雨"], None, max_active_dims=50)[0])


def test_a_long_query_is_looked_up_whole_unless_asked_otherwise(saved, out):
    trace(str(saved["router"]), out, TraceOptions(precision="fp32"))
    query = {"task": "sparse", "text": "".join(SENTENCES[:12]), "query": True}
    whole, start = ask(out, [query, query | {"long_text": "keep_start"}])
    assert_vector(start, vectors(saved["router"], [query["text"]], "query")[0])
    every = encoder(saved["router"]).tokenizer(PROMPTS["query"] + query["text"], add_special_tokens=False)["input_ids"]
    assert set(start["indices"]) < set(whole["indices"]) == set(every)
    with pytest.raises(InvalidRequest, match="must have at most"):
        ask(out, query | {"long_text": "refuse"})


def test_each_window_of_a_long_text_gets_the_prompt(saved, out):
    trace(str(saved["router"]), out, TraceOptions(precision="fp32"))
    prompt = encoder(saved["router"]).tokenizer(PROMPTS["document"])["input_ids"][:-1]
    with gated_server(out) as server:
        pool, batches = server.backend.pool, []
        server.backend.pool = lambda batch: batches.append(batch) or pool(batch)
        httpx.post(server.endpoint, json={"task": "sparse", "text": "".join(SENTENCES[:9])}).raise_for_status()
        starts = [
            batch.token_ids[first:][: len(prompt)].tolist() for batch in batches for first in batch.boundaries[:-1]
        ]
        assert len(starts) > 1
        assert starts == [prompt] * len(starts)

        batches.clear()
        httpx.post(server.endpoint, json={"task": "sparse", "text": "雨が降る", "query": True}).raise_for_status()
        assert batches == server.backend.batches == []  # A query never runs the network.


@pytest.mark.parametrize("target", TOLERANCES)
def test_a_router_keeps_its_network_in_a_folder_and_its_queries_in_a_table(saved, out, target):
    assert not (saved["router"] / "config.json").exists()
    trace(str(saved["router"]), out, TraceOptions(target=target))
    assert_encodes_as(out, saved["router"], TOLERANCES[target])


@pytest.mark.parametrize("target", TOLERANCES)
def test_a_model_that_reads_long_texts_pools_them_whole(tmp_path, out, target):
    source = save_sparse(
        make_checkpoint(tmp_path / "long", "modernbert", max_position_embeddings=600), tmp_path / "source"
    )
    trace(str(source), out, TraceOptions(target=target))
    texts = ["The ferry leaves at six. " * 16, "six"]
    assert 256 < len(encoder(source).tokenizer(texts[0])["input_ids"]) < 600
    answers = ask(out, [{"task": "sparse", "text": text} for text in texts], batch_tokens=1_000)
    for ours, theirs in zip(answers, vectors(source, texts), strict=True):
        assert_vector(ours, theirs, TOLERANCES[target])


def test_a_router_is_downloaded_from_the_hub(saved, anaume, tmp_path, out):
    with local_hub(tmp_path / "home") as hub:
        hub.publish("owner/router", "a" * 40, saved["router"])
        result = anaume("trace", "owner/router", "--out", out, "--precision", "fp32", env=hub.env)
    assert result.returncode == 0, result.stderr
    assert_encodes_as(out, saved["router"])


def test_the_layout_of_version_5_with_the_network_at_the_top(copy, out):
    """As OpenSearch publishes its models. Where both are there, the router's table goes before idf.json."""
    source = copy("router")
    shutil.copytree(source / "document_0_Transformer", source, dirs_exist_ok=True)
    shutil.rmtree(source / "document_0_Transformer")
    kinds = {TABLE: "SparseStaticEmbedding", "": "MLMTransformer", "document_1_SpladePooling": "SpladePooling"}
    types = {name: f"sentence_transformers.sparse_encoder.models.{kind}.{kind}" for name, kind in kinds.items()}
    edit_json(source / "router_config.json", types=types, structure={"query": [TABLE], "document": [*kinds][1:]})
    (source / "sentence_bert_config.json").write_text('{"max_seq_length": 48, "do_lower_case": false}')
    (source / "idf.json").write_text('{"雨": 99}', "utf-8")
    assert trace(str(source), out, TraceOptions(precision="fp32")).max_tokens == 48
    assert_encodes_as(out, source)


def test_an_archive_keeps_its_settings(copy, tmp_path, out):
    edit_json((source := copy("plain")) / POOLING, activation_function="log1p_relu")
    trace(shutil.make_archive(tmp_path / "model", "gztar", source), out, TraceOptions(precision="fp32"))
    assert_encodes_as(out, source)


def test_idf_json_alone_weighs_each_token_of_a_query_once(checkpoint, tmp_path, out):
    """OpenSearch's own code lets no special token add to a score."""
    source = shutil.copytree(checkpoint("bert"), tmp_path / "source")
    (source / "idf.json").write_text(json.dumps({"[CLS]": 1, "[UNK]": 1, "雨": 2.5, "森": 0.25, "東": 7}))
    trace(str(source), out, TraceOptions(precision="fp32"))
    query, document = ask(out, [{"task": "sparse", "text": "雨、森🙂雨", "query": each} for each in (True, False)])
    assert dict(zip(query["tokens"], query["values"], strict=True)) == {"雨": 2.5, "森": 0.25}
    assert_vector(document, vectors(checkpoint("bert"), ["雨、森🙂雨"])[0])
    assert ask(out, {"task": "sparse", "text": "雨、森🙂雨", "prompt_name": "query"}) == document


def test_a_prompt_of_null_is_none(copy, out):
    edit_json((source := copy("plain")) / GENERAL, prompts={"query": "雨の ", "document": None})
    trace(str(source), out, TraceOptions(precision="fp32"))
    assert_encodes_as(out, source)


def module(kind, path=""):
    return {"path": path, "type": kind if "." in kind else f"sentence_transformers.models.{kind}"}


@pytest.mark.parametrize(
    ("layout", "file", "change", "message"),
    [
        ("plain", POOLING, {"pooling_strategy": "sum"}, "pooling_strategy='sum'"),
        ("plain", POOLING, {"activation_function": "gelu"}, "activation='gelu'"),
        ("plain", POOLING, None, "lacks the settings in 1_SpladePooling/config.json"),
        ("plain", GENERAL, {"max_active_dims": 0}, "top_k=0"),
        ("plain", GENERAL, {"prompts": ["a"]}, r"prompts=\['a'\]"),
        ("plain", "sentence_bert_config.json", {"do_lower_case": True}, "do_lower_case=True"),
        ("plain", "sentence_bert_config.json", {"query_length": 8}, "query_length=8"),
        ("plain", "sentence_bert_config.json", {"transformer_task": "feature-extraction"}, "transformer_task="),
        ("plain", "modules.json", [module("Transformer"), module("Pooling"), module("SparseAutoEncoder")], "AutoEnc"),
        ("plain", "modules.json", [module("own.Transformer"), module("SpladePooling")], "own.Transformer"),
        ("plain", "modules.json", [module("Transformer", "../plain"), module("SpladePooling")], "its own folders"),
        ("plain", "modules.json", [7], "Cannot tell the document modules"),
        ("plain", "idf.json", {"not-a-token": 1}, "do not fit its tokens: KeyError.'not-a-token'"),
        ("plain", "idf.json", {"雨": None}, "do not fit its tokens"),
        ("router", "router_config.json", {"parameters": {"route_mappings": {"(None, None)": "query"}}}, "mappings"),
        ("router", "router_config.json", {"structure": {"passage": []}}, "Cannot tell the document modules"),
        ("router", f"{TABLE}/tokenizer_config.json", {"do_lower_case": True}, "another tokenizer for queries"),
        ("router", f"{TABLE}/config.json", {"path": "other.json"}, "other.json"),
        ("router", f"{TABLE}/model.safetensors", None, "neither model.safetensors"),
    ],
)
def test_what_we_would_get_wrong_is_refused(copy, out, layout, file, change, message):
    path = (source := copy(layout)) / file
    if change is None:
        path.unlink()
    elif isinstance(change, dict) and path.exists():
        edit_json(path, **change)
    else:
        path.write_text(json.dumps(change))
    assert_refused(source, out, message)


def test_a_second_network_for_queries_is_refused(copy, out):
    router = json.loads((path := (source := copy("router")) / "router_config.json").read_text())
    router["types"]["query_0_Transformer"] = router["types"]["document_0_Transformer"]
    router["structure"]["query"] = ["query_0_Transformer", "document_1_SpladePooling"]
    path.write_text(json.dumps(router))
    assert_refused(source, out, "for queries alone")


def test_a_dense_models_folder_is_still_a_masked_language_model(copy, out):
    (source := copy("plain")).joinpath("modules.json").write_text(
        json.dumps([module("Transformer"), module("Pooling")])
    )
    edit_json(source / GENERAL, model_type="SentenceTransformer", prompts=PROMPTS)
    assert "title" not in trace(str(source), out, TraceOptions(precision="fp32")).sparse.prompts


def test_a_change_in_a_modules_folder_is_another_model(copy, tmp_path):
    source = copy("router")
    before = state_of(str(source)), trace(str(source), tmp_path / "a", TraceOptions(precision="fp32")).fingerprint
    edit_json(source / "document_1_SpladePooling/config.json", activation_function="log1p_relu")
    assert is_checkpoint(str(source))
    assert before[0] != state_of(str(source))
    assert before[1] != trace(str(source), tmp_path / "b", TraceOptions(precision="fp32")).fingerprint


def test_auto_goes_by_a_sparse_models_vectors_and_by_another_models_fills(saved, checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "fast_native_precisions", lambda: {"int16"})
    holding = trace(str(saved["plain"]), tmp_path / "holding", TraceOptions())
    assert holding.precision == "int16"
    assert 0 < holding.sparse.max_error < 0.005

    monkeypatch.setitem(verify.VECTOR_TOLERANCES, "int16", 3 * holding.sparse.max_error)
    assert trace(str(saved["plain"]), tmp_path / "no room for other texts", TraceOptions()).precision == "fp32"

    monkeypatch.setitem(verify.VECTOR_TOLERANCES, "int16", 1e-7)
    fallen = trace(str(saved["plain"]), tmp_path / "fallen", TraceOptions())
    assert (fallen.precision, "sparse vectors by" in fallen.why_not_int16) == ("fp32", True)
    with pytest.raises(Disagreement, match="sparse vectors by"):
        trace(str(saved["plain"]), tmp_path / "asked", TraceOptions(precision="int16"))
    assert trace(str(checkpoint("bert")), tmp_path / "fills", TraceOptions()).precision == "int16"
    with pytest.raises(InvalidRequest, match="--precision fp32"):
        ask(tmp_path / "fills", {"task": "sparse", "text": "雨"})


def test_tracing_notices_wrong_vectors(saved, out, monkeypatch):
    pool = OnnxBackend.pool
    monkeypatch.setattr(
        OnnxBackend, "pool", lambda self, batch: pool(self, batch._replace(token_ids=batch.token_ids[::-1]))
    )
    assert_refused(saved["plain"], out, "sparse vectors by")


@pytest.mark.parametrize(("target", "precision"), [("onnx", "int8"), ("native", "int8"), ("torchscript", "fp16")])
def test_coarser_precisions_give_vectors_too(saved, out, target, precision, monkeypatch):
    monkeypatch.setattr(verify, "INT8_TOP1_FLOOR", 0)  # A random model's best words are nearly tied.
    monkeypatch.setattr(verify, "INT8_TOP5_FLOOR", 0)
    trace(str(saved["plain"]), out, TraceOptions(target=target, precision=precision))
    assert_encodes_as(out, saved["plain"], verify.VECTOR_TOLERANCES[precision])
