"""Finds the bundle for a model's name or checkpoint in ANAUME_HOME, and traces it if there is none yet.

This package imports neither torch nor transformers, so that a second start is quick.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from platformdirs import user_cache_dir

from anaume.bundle.manifest import MANIFEST_FILE, TracedModel, read_manifest
from anaume.bundle.store import Store
from anaume.errors import DownloadError, TraceError
from anaume.files import FULL_DISK
from tracing.cache.folder import CacheFolder
from tracing.cache.lost_pins import recover_pins
from tracing.cache.request import Request
from tracing.options import TraceOptions
from tracing.plan import make_plan
from tracing.sources.identity import is_alias, is_checkpoint, path_of
from tracing.subprocess_trace import trace_in_subprocess

_ELSEWHERE = "ANAUME_HOME elsewhere"


@contextmanager
def servable(
    source: str, options: TraceOptions, device: str, begun: TracedModel | None = None, *, runs_here: bool = True
) -> Iterator[Path]:
    """A bundle or a store as it is, or else the cached bundle, which no process removes until the block ends.

    `begun` is the model of a job that is being resumed. It goes before the commit that the cache is on, and before
    the precision that is fastest here. Unless the bundle `runs_here`, this machine need not have the device.
    """
    if not is_checkpoint(source):
        if options != TraceOptions():
            _check_already_has(source, options)
        yield path_of(source)
        return
    plan = make_plan(options, device, begun.precision if begun else None)
    if device != "cpu" and plan.target == "onnx" and plan.precision == "fp32":
        plan = replace(plan, target="torchscript")
    if device != "cpu" and runs_here:
        plan = replace(plan, device=device)
    home = path_of(os.getenv("ANAUME_HOME") or user_cache_dir("anaume")).absolute()
    with ExitStack() as held:
        try:
            request = Request(source, options, plan)
            folder = CacheFolder(home / "bundles" / request.name)
            with folder.locked(lambda: _say(f"Waiting for another process that is preparing {source}")):
                bundle = _bundle_of_job(request, folder, begun) or _find_or_trace(request, folder, begun)
                held.enter_context(folder.using(bundle))
        except OSError as error:
            advice = "Free some space, or point" if error.errno in FULL_DISK else "Point"
            raise TraceError(f"Cannot use {error.filename or home}: {error.strerror}. {advice} {_ELSEWHERE}.") from None
        if choice := plan.explain(read_manifest(bundle, check_files=False)):
            _say(choice)
        yield bundle


def _check_already_has(source: str, options: TraceOptions) -> None:
    """The options may ask only for the target and the precision that a bundle, or all in a store, have."""
    if replace(options, target=None, precision="auto") != TraceOptions():
        raise TraceError(f"The options for tracing need a Hub name or a checkpoint, and {source} is neither.")
    folder = path_of(source)
    for bundle in [folder] if (folder / MANIFEST_FILE).exists() else [each.folder for each in Store(folder).scan()]:
        manifest = read_manifest(bundle, check_files=False)
        for flag, asked, own in (
            ("precision", options.precision, manifest.precision),
            ("target", options.target, manifest.target),
        ):
            if asked not in (None, "auto", own):
                raise TraceError(
                    f"{bundle} is a bundle whose {flag} is {own}, and only tracing can change that. "
                    f"Leave out '--{flag} {asked}', or give the Hub name or the checkpoint that it was traced from."
                )


def _bundle_of_job(request: Request, folder: CacheFolder, begun: TracedModel | None) -> Path | None:
    """The very bundle that a job began with, whichever version of anaume traced it."""
    if begun:
        for bundle, manifest in folder.manifests().items():
            if manifest.identity == begun.identity and request.can_use(bundle, manifest):
                return bundle if folder.is_whole(bundle) else None
    return None


def _find_or_trace(request: Request, folder: CacheFolder, begun: TracedModel | None) -> Path:
    options, of_job = request.options, begun.pins if begun else {}
    # An alias brings its own version number, so following it changes no answer under a NAME:VERSION.
    follows_alias = is_alias(request.source) and not options.version and request.source not in of_job
    standing = None if options.replace else _standing_pins(request, folder)
    if options.replace:
        pins = {}
    elif standing is not None:
        pins = {key: of_job.get(key, value) for key, value in standing.items()}
    elif follows_alias or not folder.bundles():
        pins = folder.pins_under_other_flags() | of_job
    else:
        return _earlier(request, folder, None) or _refuse_to_guess(request)

    bundle = folder.path / request.bundle_name(pins)
    if options.replace or follows_alias or not folder.is_whole(bundle):
        earlier = None if options.replace else _earlier(request, folder, pins)
        if earlier and not folder.is_writable:
            return earlier
        if follows_alias:
            pins.pop(request.source, None)
        try:
            pins = _trace(request, folder, pins)
        except DownloadError as error:
            if not earlier:
                raise DownloadError(f"{error} {_on_moving(request)}" if pins else str(error)) from None
            _say(f"{error}\nUsing the bundle that was traced before.")
            return earlier
        bundle = folder.publish(request.bundle_name(pins))
    if pins != standing:
        if of_job and standing is not None:  # A job's commit is for that job alone.
            return bundle
        folder.write_pins(pins)
    current = [folder.path / name for name in request.bundle_names(pins)]
    folder.remove_unused(keep=[*current, *_irreplaceable(request, folder)])
    return bundle


def _standing_pins(request: Request, folder: CacheFolder) -> dict[str, str] | None:
    """The commits that the cache is on. None if it has no bundle yet, or cannot tell."""
    pins = folder.read_pins()
    if pins is None and (bundles := folder.bundles()):
        pins = recover_pins(request, bundles[0], folder.manifests().get(bundles[0]))
        if pins is not None and folder.is_writable:
            folder.write_pins(pins)
    return pins


def _trace(request: Request, folder: CacheFolder, pins: dict[str, str]) -> dict[str, str]:
    """Traces into the folder's draft, and returns the pins that it used."""
    damaged = [bundle for bundle in folder.bundles() if not folder.is_whole(bundle)]
    for bundle in damaged:
        _say(f"The bundle in {bundle} is damaged.")
    folder.remove_unused(keep=[bundle for bundle in folder.bundles() if bundle not in damaged])  # It makes room.
    _say(f"Tracing {request.source} into {folder.path}. The next start will use that bundle.")
    try:
        options = replace(request.options, pins=pins)
        trace_in_subprocess(request.source, folder.draft, options, request.plan, folder.lock)
    except TraceError as error:  # The tracer words its advice for someone who chose the folder with --out.
        raise type(error)(str(error).replace("another '--out'", "another ANAUME_HOME")) from None
    return read_manifest(folder.draft, check_files=False).pins


def _earlier(request: Request, folder: CacheFolder, pins: dict[str, str] | None) -> Path | None:
    """A bundle to use when none can be traced. Another version of anaume may have made it."""
    for bundle, manifest in folder.manifests().items():
        fits = request.can_use(bundle, manifest) and (pins is None or request.has_pins(bundle, pins))
        if fits and folder.is_whole(bundle):
            return bundle
    return None


def _irreplaceable(request: Request, folder: CacheFolder) -> list[Path]:
    """A job knows a bundle without a fingerprint only by its checksum, which no later trace gives again."""
    manifests = folder.manifests().items()
    return [bundle for bundle, each in manifests if not each.fingerprint and request.is_up_to_date(bundle, each)]


def _refuse_to_guess(request: Request) -> Path:
    raise TraceError(
        f"{request.source} must be traced again, and the cache cannot tell which commit it was on. "
        + _on_moving(request)
    )


def _on_moving(request: Request) -> str:
    return f"To move to the latest, run 'anaume trace {request.source} --force' with the same options for tracing."


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
