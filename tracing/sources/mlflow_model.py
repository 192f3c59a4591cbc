"""Finds the checkpoint in an MLflow model's folder. MLflow's loaders, which run a model's code, are not used."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from anaume.errors import TraceError
from tracing.sources.config_files import add_defaults, read_mapping, section, text
from tracing.sources.source import HUB_NAME, TOKENIZER_FILES, WEIGHT_FILES, Source, files_in, from_hub, gather, matching

DESCRIPTION = "MLmodel"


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
    if flavor.get("peft_adaptor"):
        raise TraceError(f"{origin} holds a PEFT adapter. Merge it into the model, and log the result.")
    if (template := text(section(content, "metadata"), "prompt_template")) not in ("", "{prompt}"):
        raise TraceError(
            f"{origin} was logged with the prompt_template {template[:200]!r}. MLflow puts each text into it, and "
            "anaume would not. Log the model without one, and have callers send the whole text."
        )
    return content


def read(folder: Path, origin: str, scratch: Path, progress: Callable[[str], None]) -> Source:
    description = read_description(folder / DESCRIPTION, origin)
    flavors = description["flavors"]
    flavor, commit = flavors["transformers"], None
    if "source_model_revision" in flavor and "model_binary" not in flavor:  # Logged with save_pretrained=False.
        hub = _referenced(flavor, "source_model", origin, progress)
        tokenizer = _referenced(flavor, "tokenizer", origin, progress).folder
        hub.fetch_weights()
        model, commit = hub.folder, hub.commit
    else:
        model = folder / ("model" if "model_binary" in flavor else "pipeline")  # The latter before MLflow 2.4.1.
        tokenizer = folder / "components/tokenizer"
    files = matching(files_in(model), ["config.json", *WEIGHT_FILES]) | matching(files_in(tokenizer), TOKENIZER_FILES)
    source = Source(origin, gather(files, scratch), commit)
    if "config.json" in files:
        # A Tohoku model's name tells its MeCab dictionary, and transformers 5 no longer saves it.
        add_defaults(source, "config.json", _name_or_path=text(flavor, "source_model_name"))
    if defaults := section(section(flavors, "python_function"), "config"):
        progress(f"Leaving out its model_config ({', '.join(map(str, defaults))}): each request says what it wants")
    if text(section(description, "signature"), "params"):
        progress("Leaving out the default params of its signature: each request says what it wants")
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
