"""Models logged by mlflow.transformers, traced from a real registry or from their folders."""

import shutil
import sys

import pytest
import transformers
import yaml

from anaume.bundle.manifest import read_manifest
from anaume.errors import AnaumeError, DownloadError
from tests.support.checkpoints import edit_json, make_checkpoint
from tests.support.mlflow_registry import mlflow, shared_registry
from tests.support.reference import pipeline
from tests.support.services import free_port
from tests.support.tracing import assert_answers_as, assert_refused, offline_hub
from tests.tracing.adapters import assert_serves, train
from tracing.options import TraceOptions
from tracing.trace import trace

pytestmark = pytest.mark.usefixtures("scratch")


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with shared_registry(tmp_path_factory.getbasetemp()).in_use() as registry:
        yield registry


@pytest.fixture(scope="module")
def versions(registry, checkpoint):
    """The checkpoint behind each version of "blanks"."""
    checkpoints = {"1": checkpoint("roberta"), "2": checkpoint("ipadic"), "3": checkpoint("bert")}
    registry.log("blanks", pipeline(checkpoints["1"]))
    registry.log("blanks", pipeline(checkpoints["2"]))
    registry.log("blanks", str(checkpoints["3"]), task="fill-mask")
    registry.client.set_registered_model_alias("blanks", "champion", "2")
    with pytest.warns(FutureWarning, match="stages"):
        registry.client.transition_model_version_stage("blanks", "1", "Production")
    return checkpoints


@pytest.fixture
def folder(versions, tmp_path):
    """Version 2, as a user downloads it."""
    mlflow.artifacts.download_artifacts("models:/blanks/2", dst_path=str(tmp_path / "downloaded"))
    return tmp_path / "downloaded"


def edit_flavor(folder, **changes):
    """A value of ... removes its key."""
    description = yaml.safe_load((folder / "MLmodel").read_text())
    flavor = description["flavors"]["transformers"] | changes
    description["flavors"]["transformers"] = {name: value for name, value in flavor.items() if value is not ...}
    (folder / "MLmodel").write_text(yaml.safe_dump(description))


@pytest.mark.parametrize(
    ("suffix", "version"), [("/2", "2"), ("@champion", "2"), ("/latest", "3"), ("/Production", "1")]
)
def test_a_uri_gives_the_model_that_mlflow_means_under_its_name_and_version(versions, out, suffix, version):
    trace(f"models:/blanks{suffix}", out, TraceOptions(precision="fp32"))
    manifest = read_manifest(out)
    assert (manifest.label, manifest.source) == (f"blanks:{version}", f"models:/blanks/{version}")
    assert_answers_as(out, versions[version])


def test_a_logged_models_id(registry, checkpoint, out):
    logged = registry.log("by-id", pipeline(checkpoint("distilbert")))
    assert trace(f"models:/{logged.model_id}", out, TraceOptions(precision="fp32")).label == f"{logged.model_id}:1"
    assert_answers_as(out, checkpoint("distilbert"))


def test_a_name_that_cannot_be_kept_needs_the_flag(registry, checkpoint, out):
    registry.log("Spaced name", pipeline(checkpoint("bert")))
    assert_refused("models:/Spaced name/1", out, "'Spaced name'.*--name")
    assert trace("models:/Spaced name/1", out, TraceOptions(precision="fp32", name="plain")).label == "plain:1"


@pytest.mark.parametrize("before_2_4_1", [False, True])
def test_a_folder_needs_no_mlflow(folder, versions, out, monkeypatch, before_2_4_1):
    if before_2_4_1:
        (folder / "model").rename(folder / "pipeline")
        edit_flavor(folder, model_binary=...)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    without_mlflow(monkeypatch)
    assert trace(str(folder), out, TraceOptions(precision="fp32")).label == "downloaded:1"
    assert_answers_as(out, versions["2"])
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def without_mlflow(monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "mlflow"]:
        monkeypatch.setitem(sys.modules, name, None)


def test_a_registry_needs_the_extra(out, monkeypatch):
    without_mlflow(monkeypatch)
    with pytest.raises(AnaumeError, match=r"pip install 'anaume\[mlflow\]'"):
        trace("models:/blanks/1", out, TraceOptions(precision="fp32"))


def test_the_logged_hub_name_gives_a_tohoku_models_dictionary(folder, out):
    edit_json(folder / "components/tokenizer/tokenizer_config.json", mecab_kwargs=...)
    assert_refused(folder, out, "--mecab-dictionary")
    edit_flavor(folder, source_model_name="tohoku-nlp/bert-base-japanese-v3")
    assert trace(str(folder), out, TraceOptions(precision="fp32")).tokenizer.mecab.dictionary == "unidic-lite"


def test_a_model_logged_without_weights_comes_from_the_logged_commit(registry, checkpoint, tmp_path, out, monkeypatch):
    logged, newer = "a" * 40, "b" * 40
    fill = transformers.pipeline("fill-mask", str(checkpoint("bert")), device="cpu")
    fill.model.name_or_path = fill.tokenizer.name_or_path = "owner/model"
    monkeypatch.setattr("mlflow.transformers.flavor_config.get_latest_commit_for_repo", lambda name: logged)
    registry.log("weightless", fill, save_pretrained=False)
    with offline_hub(tmp_path / "hub") as publish:
        publish("owner/model", newer, make_checkpoint(tmp_path / "newer", "bert", seed=1))
        assert_refused("models:/weightless/1", out, f"Could not download owner/model at {logged}")
        publish("owner/model", logged, checkpoint("bert"))
        (tmp_path / "hub/models--owner--model/refs/main").write_text(newer)
        manifest = trace("models:/weightless/1", out, TraceOptions(precision="fp32"))
    assert (manifest.label, manifest.revision) == ("weightless:1", logged)
    assert_answers_as(out, checkpoint("bert"))


def test_logged_code_is_never_run_and_logged_defaults_are_mentioned(registry, checkpoint, tmp_path, out):
    code = tmp_path / "own.py"
    code.write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    registry.log("coded", pipeline(checkpoint("bert")), code_paths=[str(code)], model_config={"top_k": 1})
    steps, paths = [], list(sys.path)
    trace("models:/coded/1", out, TraceOptions(precision="fp32"), steps.append)
    assert any("defaults for top_k" in step for step in steps)
    assert sys.path == paths
    assert not (tmp_path / "ran").exists()


def test_a_prompt_template_is_refused(registry, checkpoint, tmp_path, out):
    registry.log("prompted", pipeline(checkpoint("bert")), prompt_template="{prompt} It was [MASK].")
    assert_refused("models:/prompted/1", out, "prompt_template '{prompt} It was")
    folder = mlflow.artifacts.download_artifacts("models:/prompted/1", dst_path=str(tmp_path / "downloaded"))
    assert_refused(folder, out, "prompt_template")


@pytest.mark.parametrize("place", ["signature", "model_config"])
def test_default_targets_are_refused(registry, checkpoint, out, place):
    targets = {"targets": ["a", "b"]}
    logged = mlflow.models.infer_signature("a [MASK]", "b", targets) if place == "signature" else targets
    registry.log(place, pipeline(checkpoint("bert")), **{place: logged})
    assert_refused(f"models:/{place}/1", out, "logged with default targets")


@pytest.mark.parametrize("base", ["hub", "saved", "referred-to"])
def test_an_adapter_is_merged(registry, checkpoint, tmp_path, out, monkeypatch, base):
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint("bert"))
    trained = train(local := shutil.copytree(checkpoint("bert"), tmp_path / "base"))
    if base == "hub":
        trained.get_base_model().name_or_path = tokenizer.name_or_path = "owner/model"
        monkeypatch.setattr("mlflow.transformers.flavor_config.get_latest_commit_for_repo", lambda name: "a" * 40)
    options = {"base_model_path": str(local)} if base == "referred-to" else {}
    registry.log(f"lora-{base}", {"model": trained, "tokenizer": tokenizer}, task="fill-mask", **options)
    with offline_hub(tmp_path / "hub") as publish:
        publish("owner/model", "a" * 40, local)
        if base != "referred-to":
            shutil.rmtree(local)
        trace(f"models:/lora-{base}/1", out, TraceOptions(precision="fp32"))
    assert_serves(out, trained, checkpoint("bert"))


def test_a_python_model_is_refused_unrun(registry, tmp_path, out):
    mark, script = tmp_path / "ran", tmp_path / "scripted.py"
    script.write_text(
        f"import mlflow\nopen({str(mark)!r}, 'w').close()\n"
        "class Echo(mlflow.pyfunc.PythonModel):\n    def predict(self, model_input: list[str]): return model_input\n"
        "mlflow.models.set_model(Echo())\n"
    )
    registry.log("scripted", str(script), flavor=mlflow.pyfunc)
    mark.unlink()  # MLflow ran it.
    assert_refused("models:/scripted/1", out, "flavors python_function.*mlflow.transformers.log_model")
    assert not mark.exists()


def test_another_task_is_refused(registry, checkpoint, out):
    registry.log("classifier", transformers.pipeline("text-classification", str(checkpoint("bert")), device="cpu"))
    assert_refused("models:/classifier/1", out, "task 'text-classification'")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"peft_adaptor": "peft"}, "PEFT adapter, but has no peft/adapter_config.json"),
        ({"local_base_model_path": "/no/such"}, "adapter for the model in /no/such"),
        ({"model_binary": ..., "source_model_revision": "a" * 40}, "no weights.*save_pretrained=True"),
    ],
)
def test_a_model_that_is_not_whole_is_refused(folder, out, changes, message):
    edit_flavor(folder, **changes)
    assert_refused(folder, out, message)


def test_a_damaged_folder_is_refused(folder, out, tmp_path):
    shutil.rmtree(folder / "components")
    assert_refused(folder, out, "no tokenizer")
    (folder / "MLmodel").write_text(f"flavors: !!python/object/apply:os.mkdir [{tmp_path / 'ran'}]")
    assert_refused(folder, out, "Cannot read MLmodel")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("models:/blanks/9", "version=9"),
        ("models:/absent/latest", "absent.*not found"),
        ("models:/blanks@absent", "alias absent not found"),
        ("models:/blanks/Staging", "No versions.*Staging"),
        ("models:/blanks/1/model", "Not a proper models:/ URI"),
        ("models:/blanks", "models:/blanks/1"),
    ],
)
def test_what_the_registry_lacks_is_named(versions, out, uri, message):
    assert_refused(uri, out, message)


def test_a_registry_that_is_away_is_a_failed_download(out, monkeypatch):
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(DownloadError, match="Could not get models:/blanks/1"):
        trace("models:/blanks/1", out, TraceOptions(precision="fp32"))


def test_with_no_registry_named_none_is_made(out, monkeypatch):
    monkeypatch.chdir(out.parent)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    assert_refused("models:/blanks/1", out, "Set MLFLOW_TRACKING_URI")
