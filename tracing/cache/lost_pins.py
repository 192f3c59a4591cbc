"""Works out a cached bundle's pins where its folder has none: 0.2.0 wrote none, and the file can be damaged."""

from contextlib import suppress
from itertools import product
from pathlib import Path

from anaume.bundle.manifest import Manifest
from tracing.cache.request import Request
from tracing.sources.identity import is_alias, is_on_hub
from tracing.sources.pins import reference


def recover_pins(request: Request, bundle: Path, manifest: Manifest | None) -> dict[str, str] | None:
    """The bundle's name holds a digest of its commits, so a guess can be checked. None if no guess is right."""
    if manifest and manifest.fingerprint:
        return manifest.pins
    source, known = request.source, {}
    if source.startswith("models:"):
        if is_alias(source) and not manifest:
            return None
        known = {source: manifest.source if manifest else source}
    elif manifest and manifest.revision and is_on_hub(source):
        known = {reference(*request.inputs[0]): manifest.revision}
    unknown = {
        reference(*each): each for each in request.inputs if is_on_hub(each[0]) and reference(*each) not in known
    }
    if not unknown:
        return known
    for commits_of in (_downloaded_commits, _published_commits):
        for commits in product(*(commits_of(*each) for each in unknown.values())):
            if request.has_pins(bundle, pins := known | dict(zip(unknown, commits, strict=True))):
                return pins
    return None


def _downloaded_commits(name: str, revision: str | None) -> list[str]:
    with suppress(Exception):  # It raises if there is no such cache, or no such package.
        from huggingface_hub import constants, scan_cache_dir

        repos = scan_cache_dir(constants.HF_HUB_CACHE).repos
        return [each.commit_hash for repo in repos if repo.repo_id == name for each in repo.revisions]
    return []


def _published_commits(name: str, revision: str | None) -> list[str]:
    with suppress(Exception):  # The Hub's client lets its HTTP library's exceptions through.
        from huggingface_hub import list_repo_commits

        return [commit.commit_id for commit in list_repo_commits(name, revision=revision)]
    return []
