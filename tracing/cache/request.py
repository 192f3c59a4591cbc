"""Names the folders of the cache. A bundle lies at bundles/REQUEST/FILES-PINS.

REQUEST stands for the source and the flags, FILES for the local files and the version of anaume, and PINS for the
commits. The names are part of the stored format: changing one would lose the commit that every cache is on.

REQUEST is the same on every CPU, so that all of them share its commits and find the bundles of its jobs. A bundle whose
target was chosen for the CPU lies beside the usual one, at FILES-auto-PINS.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

import anaume
from anaume.bundle.manifest import Manifest
from tracing.options import NAME, TraceOptions
from tracing.plan import Plan
from tracing.sources.identity import place_of, state_of
from tracing.sources.pins import reference


class Request:
    def __init__(self, source: str, options: TraceOptions, plan: Plan) -> None:
        self.source, self.options, self.plan = source, options, plan
        self._usual = plan.instead_of or plan
        others = [
            os.fspath(each)
            for each in (options.tokenizer, options.calibration and options.calibration.absolute())
            if each
        ]
        self.inputs = [(source, options.revision), *((each, None) for each in others)]
        """Each input, with the revision that was asked of it."""
        # Taken before any trace, so that a file which changes during one is traced again at the next start.
        self._states = [state_of(name) for name, _ in self.inputs]
        flags = asdict(replace(options, tokenizer=None, calibration=None, replace=False))
        flags |= {"target": self._usual.target, "precision": self._usual.precision}
        places = [place_of(name) for name, _ in self.inputs]
        digest = _digest([{flag: value for flag, value in flags.items() if value}, *places])
        self.name = "-".join([*NAME.findall(places[0].rpartition("/")[2][:40]), digest])

    def bundle_name(self, pins: Mapping[str, str]) -> str:
        usual, for_this_cpu = self.bundle_names(pins)
        return for_this_cpu if self.plan.instead_of else usual

    def bundle_names(self, pins: Mapping[str, str]) -> list[str]:
        files = _digest([anaume.__version__, *self._states])
        return [f"{files}{kind}-{self._pins_digest(pins)}" for kind in ("", "-auto")]

    def can_use(self, bundle: Path, manifest: Manifest) -> bool:
        return manifest.target in (self.plan.target, self._usual.target) and self.is_up_to_date(bundle, manifest)

    def is_up_to_date(self, bundle: Path, manifest: Manifest) -> bool:
        """Whether the local files are as they were when it was traced."""
        versions = anaume.__version__, manifest.libraries.get("anaume")
        states = [self._states]
        if not manifest.fingerprint:  # 0.2.0 did not look at Lightning's files.
            states.append([[file for file in state if not file[0].endswith(".ckpt")] for state in self._states])
        return bundle.name.startswith(tuple(_digest([version, *each]) for version in versions for each in states))

    def has_pins(self, bundle: Path, pins: Mapping[str, str]) -> bool:
        return bundle.name.endswith(self._pins_digest(pins))

    def _pins_digest(self, pins: Mapping[str, str]) -> str:
        keys = [reference(*each) for each in self.inputs]
        return _digest([*map(pins.get, keys), *sorted(each for each in pins.items() if each[0] not in keys)])


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]
