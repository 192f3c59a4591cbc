"""Inferentia hosts: their image, their set-up, and a group of them that ECS scales."""

from aws_cdk import aws_autoscaling as autoscaling
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_ecs as ecs
from aws_cdk import aws_iam as iam
from constructs import Construct

from anaume_cdk.options import Options

DEVICE = "/dev/neuron0"
# Spelled out, because some CDK releases resolve the Neuron AMI to a path that exists only for Amazon Linux 2.
_AMI = "/aws/service/ecs/optimized-ami/amazon-linux-2023/neuron/recommended/image_id"


def machine_image() -> ec2.IMachineImage:
    return ec2.MachineImage.from_ssm_parameter(_AMI, os=ec2.OperatingSystemType.LINUX)


def root_disk(gib: int) -> ec2.BlockDevice:
    volume = ec2.BlockDeviceVolume.ebs(gib, encrypted=True, volume_type=ec2.EbsDeviceVolumeType.GP3)
    return ec2.BlockDevice(device_name="/dev/xvda", volume=volume)


def user_data() -> ec2.UserData:
    script = ec2.UserData.for_linux()
    # A mapped device keeps the host's mode, and the images do not run as root. The rule is the one
    # in the driver's README; chmod covers the device that exists already.
    script.add_commands(
        """echo 'KERNEL=="neuron*", MODE="0666"' > /etc/udev/rules.d/99-anaume-neuron.rules""",
        "udevadm control --reload",
        f"chmod 0666 {DEVICE}",
    )
    return script


def add_capacity(scope: Construct, cluster: ecs.Cluster, options: Options) -> ecs.AsgCapacityProvider:
    script = user_data()
    script.add_commands("echo ECS_AWSVPC_BLOCK_IMDS=true >> /etc/ecs/ecs.config")
    region = options.zones[0][:-1]
    template = ec2.LaunchTemplate(
        scope,
        "Host",
        instance_type=ec2.InstanceType(f"{options.hardware}.xlarge"),
        machine_image=ec2.MachineImage.generic_linux({region: options.ami}) if options.ami else machine_image(),
        user_data=script,
        role=iam.Role(scope, "HostRole", assumed_by=iam.ServicePrincipal("ec2.amazonaws.com")),
        security_group=ec2.SecurityGroup(scope, "HostGroup", vpc=cluster.vpc),
        block_devices=[root_disk(100)],
        require_imdsv2=True,
    )
    hosts = autoscaling.AutoScalingGroup(
        scope,
        "Hosts",
        vpc=cluster.vpc,
        launch_template=template,
        min_capacity=0,
        # A deployment starts each new task on a host of its own before the old one stops.
        max_capacity=2 * options.max_tasks,
    )
    # A host's agent needs the way out until the host is gone.
    hosts.node.add_dependency(cluster.vpc)
    provider = ecs.AsgCapacityProvider(
        scope,
        "Capacity",
        auto_scaling_group=hosts,
        # Termination protection makes deleting the stack hang. Draining moves a host's task first instead.
        enable_managed_termination_protection=False,
        enable_managed_draining=True,
    )
    cluster.add_asg_capacity_provider(provider)
    return provider
