"""Finds the bundle for a model's name or checkpoint in ANAUME_HOME, and traces it if there is none yet.

A bundle lies at bundles/REQUEST/STATE. REQUEST stands for the source and the flags, and STATE for what the source
held and for the version of anaume. This module imports neither torch nor transformers, so that a second start is quick.
"""

import fcntl
import hashlib
import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

from platformdirs import user_cache_dir

import anaume
from anaume.bundle.manifest import MANIFEST_FILE, read_manifest
from anaume.errors import DownloadError, TraceError
from tracing.options import NAME, TraceOptions, check_options
from tracing.sources.identity import is_checkpoint, path_of, place_of, state_of
from tracing.subprocess_trace import trace_in_subprocess


@contextmanager
def servable(source: str, options: TraceOptions, device: str) -> Iterator[Path]:
    """A bundle or a store as it is, or else the cached bundle, which no process removes until the block ends."""
    if not is_checkpoint(source):
        if options != TraceOptions():
            raise TraceError(f"The options for tracing need a Hub name or a checkpoint, and {source} is neither.")
        yield path_of(source)
        return
    if device != "cpu" and options.target == "onnx" and options.precision == "fp32":
        options = replace(options, target="torchscript")
    check_options(options)
    home = path_of(os.getenv("ANAUME_HOME") or user_cache_dir("anaume")).absolute()
    with ExitStack() as held:
        try:
            bundle = _find_or_trace(home / "bundles" / _request_name(source, options), source, options, held)
        except OSError as error:
            raise TraceError(
                f"Cannot use {error.filename or home}: {error.strerror}. Point ANAUME_HOME elsewhere."
            ) from None
        yield bundle


def _find_or_trace(folder: Path, source: str, options: TraceOptions, held: ExitStack) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder, fcntl.LOCK_EX, f"Waiting for another process that is preparing {source}") as lock:
        bundle = _newest(folder, source, options, lock)
        held.enter_context(_locked(bundle, fcntl.LOCK_SH))
        _remove_unused(folder)
    return bundle


def _newest(folder: Path, source: str, options: TraceOptions, lock: int) -> Path:
    states = [state_of(source, options.revision), *map(state_of, _other_inputs(options))]
    # The commits are apart from the rest of a name, which must match even when the Hub cannot be asked.
    local = _digest([anaume.__version__, *(state.files for state in states)])

    def at(commit: str | None) -> Path:
        return folder / f"{local}-{_digest([commit, *(state.commit for state in states[1:])])}"

    bundle = at(states[0].commit)
    earlier = max(folder.glob(f"{local}-*/{MANIFEST_FILE}"), key=lambda path: path.stat().st_mtime_ns, default=None)
    if earlier and not options.replace:
        if (bundle / MANIFEST_FILE).exists():
            return bundle
        if any(state.is_unknown for state in states) or not os.access(folder, os.W_OK):
            return earlier.parent
    _say(f"Tracing {source} into {folder}. The next start will use that bundle.")
    try:
        trace_in_subprocess(source, traced := folder / "new", replace(options, replace=True), lock)
    except DownloadError as error:
        if not earlier or options.replace:
            raise
        _say(f"{error}\nUsing the revision that was traced before.")
        return earlier.parent
    # If the Hub fails meanwhile, its client quietly gives an older commit from its own cache.
    bundle = at(read_manifest(traced, check_files=False).revision) if states[0].on_hub else bundle
    if bundle.exists():
        bundle.rename(folder / uuid.uuid4().hex)
    return traced.rename(bundle)


def _remove_unused(folder: Path) -> None:
    """The bundles of earlier states that nothing is serving, and the drafts that a killed trace left."""
    for each in [path for path in folder.iterdir() if path.is_dir()]:
        with suppress(OSError), _locked(each, fcntl.LOCK_EX | fcntl.LOCK_NB):
            shutil.rmtree(each)
            _lock_file(each).unlink()


def _lock_file(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.lock")


def _other_inputs(options: TraceOptions) -> list[str]:
    return [
        os.fspath(each) for each in (options.tokenizer, options.calibration and options.calibration.absolute()) if each
    ]


def _request_name(source: str, options: TraceOptions) -> str:
    flags = {
        name: value
        for name, value in asdict(replace(options, tokenizer=None, calibration=None, replace=False)).items()
        if value
    }
    digest = _digest([flags, *map(place_of, (source, *_other_inputs(options)))])
    return "-".join([*NAME.findall(place_of(source).rpartition("/")[2][:40]), digest])


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


@contextmanager
def _locked(folder: Path, kind: int, while_waiting: str = "") -> Iterator[int]:
    """The system releases the lock however the process ends. It is on a file, since NFS cannot lock a folder."""
    access = os.O_RDWR if os.access(folder.parent, os.W_OK) else os.O_RDONLY  # A cache in an image may be read-only.
    descriptor = os.open(_lock_file(folder), access | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            _say(while_waiting)
            fcntl.flock(descriptor, kind)
        yield descriptor
    finally:
        os.close(descriptor)


def _say(message: str) -> None:
    if message:
        print(message, file=sys.stderr, flush=True)
