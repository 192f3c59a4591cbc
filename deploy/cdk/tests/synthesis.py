"""Synthesizes the app as the CDK command would, and reads its templates."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anaume_cdk.stacks import add_stacks
from aws_cdk import App
from cdk_nag import AwsSolutionsChecks

HOME = Path(__file__).parents[1]
CERTIFICATE = "arn:aws:acm:us-west-2:123456789012:certificate/0a1b2c3d"


@dataclass(frozen=True)
class Stack:
    name: str
    path: Path
    template: dict[str, Any]
    needs: set[str]
    findings: set[tuple[str, str]]

    def named(self, kind: str) -> dict[str, Any]:
        return {name: entry for name, entry in self.template["Resources"].items() if entry["Type"] == f"AWS::{kind}"}

    def all(self, kind: str) -> list[dict[str, Any]]:
        return [entry.get("Properties", {}) for entry in self.named(kind).values()]

    def one(self, kind: str) -> dict[str, Any]:
        (properties,) = self.all(kind)
        return properties

    def id_of(self, kind: str) -> str:
        (name,) = self.named(kind)
        return name

    def container(self, name: str) -> dict[str, Any]:
        (found,) = [each for each in self.one("ECS::TaskDefinition")["ContainerDefinitions"] if each["Name"] == name]
        return found

    def ingress(self) -> list[dict[str, Any]]:
        inline = [rule for group in self.all("EC2::SecurityGroup") for rule in group.get("SecurityGroupIngress", [])]
        return inline + self.all("EC2::SecurityGroupIngress")


def synthesize(folder: Path, **options: object) -> dict[str, Stack]:
    app = App(context=json.loads((HOME / "cdk.json").read_text())["context"] | options, outdir=str(folder))
    add_stacks(app)
    app.synth()
    manifest = json.loads((folder / "manifest.json").read_text())
    assert not manifest.get("missing"), "A context look-up would need an AWS account."
    findings = [
        (violation.rule_name.removeprefix("AwsSolutions-"), *resource.construct_path.split("/", 1))
        for violation in AwsSolutionsChecks().validate_scope(app).violations
        for resource in violation.violating_resources
    ]
    paths = {path.name.removesuffix(".template.json"): path for path in folder.glob("*.template.json")}
    return {
        name: Stack(
            name=name,
            path=path,
            template=json.loads(path.read_text()),
            needs=set(manifest["artifacts"][name]["dependencies"]),
            findings={(rule, where) for rule, owner, where in findings if owner == name},
        )
        for name, path in paths.items()
    }


def pairs(entries: list[dict[str, Any]], key: str = "Name") -> dict[str, Any]:
    return {entry[key]: entry["Value"] for entry in entries}


def flat(value: Any) -> str:
    """A string that CloudFormation would assemble, with each reference in angle brackets."""
    match value:
        case {"Fn::Join": [glue, parts]}:
            return glue.join(map(flat, parts))
        case {"Fn::Base64": text}:
            return flat(text)
        case {"Ref": name}:
            return f"<{name}>"
    return str(value)
