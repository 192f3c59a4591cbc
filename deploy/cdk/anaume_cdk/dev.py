"""An Inf1 instance to build and try images on, reached only through Session Manager."""

from aws_cdk import CfnOutput, Stack
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from constructs import Construct

from anaume_cdk import neuron
from anaume_cdk.network import network
from anaume_cdk.registry import IMAGES, repository

# Amazon Linux 2023 has no Compose, and its Buildx is too old for Compose. These are the versions in deploy/images.mk.
_DOCKER_PLUGINS = {
    "compose": "https://github.com/docker/compose/releases/download/v5.5.1/docker-compose-linux-x86_64",
    "buildx": "https://github.com/docker/buildx/releases/download/v0.34.1/buildx-v0.34.1.linux-amd64",
}
# Docker looks in this folder before the one that has the system's Buildx.
_PLUGIN = "/usr/local/lib/docker/cli-plugins/docker-{0}"
_INSTALL_PLUGIN = f"curl -fsSL --retry 5 --create-dirs -o {_PLUGIN} {{1}} && chmod 0755 {_PLUGIN}"


class DevStack(Stack):
    def __init__(self, scope: Construct, name: str, zone: str) -> None:
        super().__init__(scope, name, description="anaume: an Inf1 development instance")
        script = neuron.user_data()
        # The service's AMI, for the same driver and Docker; but this host joins no cluster.
        script.add_commands("systemctl mask --now --no-block ecs", "dnf install -y git make")
        script.add_commands(*(_INSTALL_PLUGIN.format(name, url) for name, url in _DOCKER_PLUGINS.items()))
        instance = ec2.Instance(
            self,
            "Instance",
            # A public subnet saves a NAT gateway. The security group lets nothing in.
            vpc=network(self, [zone], private=False),
            vpc_subnets=ec2.SubnetSelection(subnet_type=ec2.SubnetType.PUBLIC),
            # Twice the memory of an xlarge, for the compiler.
            instance_type=ec2.InstanceType("inf1.2xlarge"),
            machine_image=neuron.machine_image(),
            user_data=script,
            block_devices=[neuron.root_disk(200)],
            require_imdsv2=True,
            detailed_monitoring=True,
        )
        instance.role.add_managed_policy(iam.ManagedPolicy.from_aws_managed_policy_name("AmazonSSMManagedInstanceCore"))
        for image in IMAGES:
            repository(self, image).grant_pull_push(instance)
        CfnOutput(self, "InstanceId", value=instance.instance_id)
