"""Finds the base model of an adapter that was saved without it."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from anaume.errors import DownloadError, TraceError
from tracing.sources.config_files import add_defaults, read_settings
from tracing.sources.source import (
    ADAPTER_CONFIG,
    TOKENIZER_FILES,
    Source,
    adapter_base,
    files_in,
    from_folder_or_hub,
    gather,
    matching,
)


def with_base(source: Source, scratch: Path, progress: Callable[[str], None]) -> Source:
    """An adapter alone, with its base's config and tokenizer where it has none. Any other source is left as it is."""
    if not source.has_adapter or source.base or source.has_weights:
        return source
    read_settings(source, ADAPTER_CONFIG)  # To report damage as such.
    advice = f"Correct base_model_name_or_path in its {ADAPTER_CONFIG}, or put the base's files beside the adapter."
    if not (named := adapter_base(source.folder)):
        raise TraceError(f"{source.origin} is an adapter that names no base model. {advice}")
    progress(f"It is an adapter for {named.name}{f' at {named.revision}' if named.revision else ''}")
    try:
        base = from_folder_or_hub(*named)
    except DownloadError as error:
        raise DownloadError(f"{error} It is the base that {source.origin} names. {advice}") from error
    if not base or not (base.folder / "config.json").is_file():
        raise TraceError(f"{source.origin} is an adapter for {named.name}, and there is no such checkpoint. {advice}")
    own = files_in(source.folder)
    files = matching(files_in(base.folder) | own, ["config.json", ADAPTER_CONFIG])
    files |= matching(own if source.has_vocabulary else files_in(base.folder), TOKENIZER_FILES)
    files |= {path.name: path for path in source.fetch_adapter()}
    whole = replace(source, folder=gather(files, scratch), on_hub=False, base=base, commit=source.commit or base.commit)
    add_defaults(whole, "config.json", _name_or_path=named.name)  # A Tohoku model's name tells its MeCab dictionary.
    return whole


def is_earlier_step(folder_name: str) -> bool:
    """Whether it is one of the folders that a `Trainer` saves on its way."""
    return bool(re.fullmatch(r"checkpoint-\d+", folder_name))
