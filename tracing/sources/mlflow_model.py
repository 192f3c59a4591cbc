"""Finds the checkpoint in an MLflow model's folder. MLflow's loaders, which run a model's code, are not used."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from anaume.errors import TraceError
from tracing.sources.config_files import add_defaults, read_mapping, section, text
from tracing.sources.source import (
    ADAPTER_CONFIG,
    ADAPTER_FILES,
    HUB_NAME,
    TOKENIZER_FILES,
    WEIGHT_FILES,
    Source,
    files_in,
    from_hub,
    gather,
    matching,
)

DESCRIPTION = "MLmodel"
_ADAPTER_FOLDER = "peft"


def read_description(description: Path, origin: str) -> dict[str, Any]:
    """Refuses a model that cannot be traced, or that would answer otherwise than in MLflow."""
    content = read_mapping(description, f"{DESCRIPTION} of {origin}", yaml.safe_load)
    flavors = section(content, "flavors")
    flavor = section(flavors, "transformers")
    if not flavor:
        raise TraceError(
            f"{origin} has the flavors {', '.join(sorted(map(str, flavors))) or '(none)'}, and anaume traces "
            "'transformers' only: the others hold code. Log the pipeline with mlflow.transformers.log_model."
        )
    if (task := text(flavor, "task")) != "fill-mask":
        raise TraceError(f"{origin} was logged for the task {task!r}, and anaume serves 'fill-mask'.")
    if (template := text(section(content, "metadata"), "prompt_template")) not in ("", "{prompt}"):
        raise TraceError(
            f"{origin} was logged with the prompt_template {template[:200]!r}. MLflow puts each text into it, and "
            "anaume would not. Log the model without one, and have callers send the whole text."
        )
    if _defaults(content).get("targets"):
        raise TraceError(
            f"{origin} was logged with default targets. MLflow answers only with those, and anaume would not. "
            "Log the model without them, and have callers send 'targets' with each request."
        )
    return content


def _defaults(description: dict[str, Any]) -> dict[str, Any]:
    """What MLflow passes to the pipeline unless a request says otherwise: the model_config and the default params."""
    defaults = dict(section(section(section(description, "flavors"), "python_function"), "config"))
    with suppress(ValueError, TypeError, LookupError):  # MLflow could not read such a signature either.
        params = json.loads(text(section(description, "signature"), "params"))
        defaults |= {each["name"]: each["default"] for each in params}
    return defaults


def read(folder: Path, origin: str, scratch: Path, progress: Callable[[str], None]) -> Source:
    description = read_description(folder / DESCRIPTION, origin)
    flavor, tokenizer, base = description["flavors"]["transformers"], folder / "components/tokenizer", None
    if local := text(flavor, "local_base_model_path"):  # An adapter that was logged with base_model_path.
        base = Source(local, Path(local))
        if not base.folder.is_dir():
            raise TraceError(f"{origin} is an adapter for the model in {local}, and there is no such folder here.")
    elif "source_model_revision" in flavor and "model_binary" not in flavor:  # Logged with save_pretrained=False.
        base = _referenced(flavor, "source_model", origin, progress)
        tokenizer = _referenced(flavor, "tokenizer", origin, progress).folder
    if base:
        files = matching(files_in(base.folder), ["config.json"])
    else:
        model = folder / ("model" if "model_binary" in flavor else "pipeline")  # The latter before MLflow 2.4.1.
        files = matching(files_in(model), ["config.json", *WEIGHT_FILES, *ADAPTER_FILES])
    if flavor.get("peft_adaptor"):
        files |= matching(files_in(folder / _ADAPTER_FOLDER), ADAPTER_FILES)
        if ADAPTER_CONFIG not in files:
            raise TraceError(f"{origin} was logged with a PEFT adapter, but has no {_ADAPTER_FOLDER}/{ADAPTER_CONFIG}.")
    files |= matching(files_in(tokenizer), TOKENIZER_FILES)
    source = Source(origin, gather(files, scratch), base.commit if base else None, base=base)
    if "config.json" in files:
        # A Tohoku model's name tells its MeCab dictionary, and transformers 5 no longer saves it.
        add_defaults(source, "config.json", _name_or_path=text(flavor, "source_model_name"))
    if defaults := _defaults(description):
        progress(f"Leaving out its defaults for {', '.join(map(str, defaults))}: each request says what it wants")
    return source


def _referenced(flavor: dict[str, Any], part: str, origin: str, progress: Callable[[str], None]) -> Source:
    name, revision = text(flavor, f"{part}_name"), text(flavor, f"{part}_revision")
    if not HUB_NAME.fullmatch(name) or not revision:
        raise TraceError(
            f"{origin} holds no weights, and its {part}_name and {part}_revision are no Hub name and commit. "
            "Log it again with save_pretrained=True."
        )
    progress(f"Downloading its {part.removeprefix('source_')} from {name} at {revision}")
    return from_hub(name, revision)
