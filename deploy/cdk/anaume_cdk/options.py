"""The app's context keys, checked before anything is built."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from ipaddress import IPv4Network, collapse_addresses

_EVERYONE = IPv4Network("0.0.0.0/0")
_ZONE = r"([a-z]{2}(?:-[a-z]+)+-\d+)[a-z]"


class OptionError(ValueError):
    """An option that the user has to mend."""


@dataclass(frozen=True)
class Options:
    tag: str
    hardware: str
    ami: str
    zones: tuple[str, ...]
    certificate: str
    allow: tuple[IPv4Network, ...]
    min_tasks: int
    max_tasks: int
    task_rps: int | None
    dev: bool

    @property
    def neuron(self) -> bool:
        return self.hardware != "cpu"

    @classmethod
    def read(cls, context: Mapping[str, object]) -> "Options":
        given = _ours(context, [field.name for field in fields(cls)])
        min_tasks = _count(given, "min_tasks") or 1
        options = cls(
            tag=_matching(given, "tag", r"\w[\w.-]{0,127}", "an image tag, such as v1"),
            hardware=_matching(given, "hardware", "cpu|inf1|inf2", "cpu, inf1 or inf2") or "cpu",
            ami=_matching(given, "ami", "ami-[0-9a-f]{8,17}", "an AMI's ID, such as ami-0123456789abcdef0"),
            zones=_zones(given),
            certificate=_matching(
                given, "certificate", r"arn:aws[\w-]*:acm:[\w-]+:\d{12}:certificate/[\w-]+", "an ACM certificate's ARN"
            ),
            allow=_networks(given),
            min_tasks=min_tasks,
            max_tasks=_count(given, "max_tasks") or max(4, min_tasks),
            task_rps=_count(given, "task_rps"),
            dev=_matching(given, "dev", "(?i)true|false", "true or false").lower() == "true",
        )
        options._check_together()
        return options

    def _check_together(self) -> None:
        if self.min_tasks > self.max_tasks:
            raise OptionError(f"min_tasks ({self.min_tasks}) is above max_tasks ({self.max_tasks}).")
        if self.ami and not self.neuron:
            raise OptionError("ami is for Inferentia hosts. A cpu task runs on Fargate, which has no AMI.")
        if self.dev and not self.zones:
            raise OptionError("dev needs zones: only some zones have Inf1. docs/aws.md shows how to list them.")
        if not self.tag:
            return
        if len(self.zones) == 1 or (self.neuron and not self.zones):
            raise OptionError(
                f"zones must name two or more zones that offer {self.hardware}, as the load balancer needs two. "
                "docs/aws.md shows how to list them."
            )
        if not self.certificate and self.allow == (_EVERYONE,):
            raise OptionError(
                "Plain HTTP carries API keys in the clear, so it is not opened to everyone. "
                "Set certificate for HTTPS, or allow to your own addresses, such as 203.0.113.7/32."
            )


def _ours(context: Mapping[str, object], names: list[str]) -> dict[str, str]:
    for key in context:
        # The CDK's own keys all hold punctuation, so a plain word was meant for this app.
        if key not in names and (key.isidentifier() or key.replace("-", "_") in names):
            raise OptionError(f"There is no option {key!r}. The options are {', '.join(names)}.")
    # The command line gives strings; a context file may give lists, numbers and booleans too.
    values = {name: context[name] for name in names if context.get(name) not in (None, "", [])}
    return {name: ",".join(map(str, v)) if isinstance(v, list) else str(v) for name, v in values.items()}


def _matching(given: Mapping[str, str], name: str, pattern: str, wanted: str) -> str:
    if name in given and not re.fullmatch(pattern, given[name], re.ASCII):
        raise OptionError(f"{name} must be {wanted}, not {given[name]!r}.")
    return given.get(name, "")


def _count(given: Mapping[str, str], name: str) -> int | None:
    text = _matching(given, name, r"[1-9]\d*", "a whole number from 1")
    return int(text) if text else None


def _entries(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(",")]


def _zones(given: Mapping[str, str]) -> tuple[str, ...]:
    if "zones" not in given:
        return ()
    zones = tuple(dict.fromkeys(_entries(given["zones"])))
    regions = {match[1] if (match := re.fullmatch(_ZONE, zone)) else None for zone in zones}
    if None in regions or len(regions) > 1:
        raise OptionError(f"zones must be zones of one region, such as us-west-2a,us-west-2b, not {given['zones']!r}.")
    return zones


def _networks(given: Mapping[str, str]) -> tuple[IPv4Network, ...]:
    if "allow" not in given:
        return (_EVERYONE,)
    try:
        return tuple(collapse_addresses(IPv4Network(entry) for entry in _entries(given["allow"])))
    except ValueError as error:
        raise OptionError(f"allow must list IPv4 ranges, such as 203.0.113.0/24: {error}.") from None
