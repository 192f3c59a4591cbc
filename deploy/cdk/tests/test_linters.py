"""cfn-lint and cdk-nag's AwsSolutions pack, over every kind of stack."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SERVICES, NEURON = {"cpu", "inf1", "inf2"}, {"inf1", "inf2"}
SSM_POLICY = "Policy::arn:<AWS::Partition>:iam::aws:policy/AmazonSSMManagedInstanceCore"

# Each is one finding on one resource: (stacks, rule, path, reason). One that stops applying fails the test too.
SUPPRESSIONS = [
    (SERVICES, "SMG4", "Keys/Resource", "Callers hold the keys, so rotating them unannounced would lock callers out."),
    (SERVICES, "ECS2", "Task/Resource", "The plain variables are addresses and a flag; the keys come as a secret."),
    (SERVICES, "ELB2", "Balancer/Resource", "The gateway logs each request, though not the caller's address."),
    (
        SERVICES,
        "IAM5[Resource::*]",
        "Task/ExecutionRole/DefaultPolicy/Resource",
        "ecr:GetAuthorizationToken takes no resource.",
    ),
    ({"inf1"}, "EC23", "Balancer/SecurityGroup/Resource", "This variant is public by choice, with HTTPS and keys."),
    (NEURON, "AS3", "Hosts/ASG", "ECS adds and removes hosts as a routine; the alarms watch the service instead."),
    (
        NEURON,
        "IAM5[Action::ecs:Submit*]",
        "HostRole/DefaultPolicy/Resource",
        "The CDK's grant for the agent's state reports, limited to this cluster.",
    ),
    (
        NEURON,
        "IAM5[Resource::*]",
        "HostRole/DefaultPolicy/Resource",
        "The CDK's grant for the agent: polling this cluster, finding its endpoint, an ECR token and writing logs.",
    ),
    ({"dev"}, f"IAM4[{SSM_POLICY}]", "Instance/InstanceRole/Resource", "AWS's own policy for Session Manager."),
    (
        {"dev"},
        "IAM5[Resource::*]",
        "Instance/InstanceRole/DefaultPolicy/Resource",
        "ecr:GetAuthorizationToken takes no resource.",
    ),
    ({"dev"}, "EC29", "Instance/Resource", "The instance is disposable, and protection would block cdk destroy."),
]


@pytest.mark.parametrize("name", ["registry", "cpu", "inf1", "inf2", "dev"])
def test_cdk_nag_finds_only_what_is_suppressed(stacks, name):
    assert stacks[name].findings == {(rule, path) for names, rule, path, _ in SUPPRESSIONS if name in names}


@pytest.mark.parametrize("name", ["cpu", "dev"])
def test_the_suppressed_wildcard_is_only_the_ecr_token(stacks, name):
    statements = [each for policy in stacks[name].all("IAM::Policy") for each in policy["PolicyDocument"]["Statement"]]
    assert [each["Action"] for each in statements if each["Resource"] == "*"] == ["ecr:GetAuthorizationToken"]


def test_cfn_lint_finds_nothing(stacks):
    ignored = [
        "W3005",  # A DependsOn that a reference already implies; the CDK writes these.
        "W3010",  # Zones given by name, which is the purpose of the zones option.
    ]
    paths = [stack.path for stack in stacks.values()]
    linter = Path(sys.executable).with_name("cfn-lint")
    command = [linter, "--format", "json", "--regions", "us-west-2", "--ignore-checks", *ignored, "--", *paths]
    done = subprocess.run(command, capture_output=True, text=True)
    assert [(each["Rule"]["Id"], each["Message"]) for each in json.loads(done.stdout or "[]")] == []
    assert done.returncode == 0, done.stderr
