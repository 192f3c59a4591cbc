"""The task: a gateway and a model server that share a loopback interface."""

from aws_cdk import Duration
from aws_cdk import aws_ecs as ecs
from aws_cdk import aws_logs as logs
from aws_cdk import aws_secretsmanager as secretsmanager
from constructs import Construct

from anaume_cdk.neuron import DEVICE
from anaume_cdk.options import Options
from anaume_cdk.registry import repository

GATEWAY_PORT, _MODEL_PORT = 8080, 8000
_CPU, _GATEWAY_CPU, _GATEWAY_MIB = 4096, 1024, 1024
# A device mapping reserves nothing, and distinctInstance overlooks a task that is still stopping.
# So a task also reserves every vCPU and most of the memory of its host.
_TASK_MIB = {"cpu": 8192, "inf1": 6656, "inf2": 13312}
# A tier's drain is over within 30 s of SIGTERM.
_STOP_SECONDS = 35


def start_up(options: Options) -> Duration:
    """How long the model server may take to load and check its bundle. Fargate allows two minutes at most."""
    return Duration.minutes(10 if options.neuron else 2)


def task_definition(
    scope: Construct, options: Options, keys: secretsmanager.ISecret, log_group: logs.ILogGroup
) -> ecs.TaskDefinition:
    mib = _TASK_MIB[options.hardware]
    task = (
        ecs.Ec2TaskDefinition(scope, "Task", network_mode=ecs.NetworkMode.AWS_VPC)
        if options.neuron
        else ecs.FargateTaskDefinition(scope, "Task", cpu=_CPU, memory_limit_mib=mib)
    )
    # A stalled log stream must not stall requests.
    logging = ecs.LogDrivers.aws_logs(
        stream_prefix="anaume", log_group=log_group, mode=ecs.AwsLogDriverMode.NON_BLOCKING
    )
    gateway = task.add_container(
        "gateway",
        image=ecs.ContainerImage.from_ecr_repository(repository(scope, "gateway"), options.tag),
        cpu=_GATEWAY_CPU,
        memory_limit_mib=_GATEWAY_MIB,
        port_mappings=[ecs.PortMapping(container_port=GATEWAY_PORT)],
        environment={"ENDPOINT_URL": f"http://127.0.0.1:{_MODEL_PORT}/inferences"},
        secrets={"ANAUME_API_KEYS": ecs.Secret.from_secrets_manager(keys)},
        health_check=_health_check(f"{GATEWAY_PORT}/", start_seconds=30, retries=3),
        linux_parameters=_unprivileged(scope, "GatewayLinux"),
        readonly_root_filesystem=True,
        stop_timeout=Duration.seconds(_STOP_SECONDS),
        logging=logging,
    )
    # Gunicorn's workers share files, and the rest of the gateway's file system is read-only.
    task.add_volume(name="scratch")
    gateway.add_mount_points(ecs.MountPoint(source_volume="scratch", container_path="/tmp", read_only=False))
    linux = _unprivileged(scope, "ModelLinux")
    model = task.add_container(
        "model",
        image=ecs.ContainerImage.from_ecr_repository(repository(scope, f"model-{options.hardware}"), options.tag),
        cpu=_CPU - _GATEWAY_CPU,
        memory_limit_mib=mib - _GATEWAY_MIB,
        # It checks no keys, so only the gateway may reach it.
        environment={"HOST": "127.0.0.1"},
        # 300 s is the longest start period; the retries add 100 s to it.
        health_check=_health_check(f"{_MODEL_PORT}/ping", start_seconds=300 if options.neuron else 60, retries=10),
        linux_parameters=linux,
        start_timeout=start_up(options),
        stop_timeout=Duration.seconds(_STOP_SECONDS),
        logging=logging,
    )
    if options.neuron:
        _give_device(model, linux)
    # ECS stops containers in the reverse order, so the gateway drains while the model server still answers.
    gateway.add_container_dependencies(
        ecs.ContainerDependency(container=model, condition=ecs.ContainerDependencyCondition.HEALTHY)
    )
    return task


def _give_device(model: ecs.ContainerDefinition, linux: ecs.LinuxParameters) -> None:
    permissions = [ecs.DevicePermission.READ, ecs.DevicePermission.WRITE]
    linux.add_devices(ecs.Device(host_path=DEVICE, container_path=DEVICE, permissions=permissions))
    linux.add_capabilities(ecs.Capability.IPC_LOCK)
    # AWS's example adds IPC_LOCK, but an added capability takes effect only for root. This does its work.
    model.add_ulimits(ecs.Ulimit(name=ecs.UlimitName.MEMLOCK, soft_limit=-1, hard_limit=-1))
    # Falling back to the CPU would pass every health check; failing rolls the deployment back.
    model.add_environment("ANAUME_REQUIRE_ACCELERATOR", "1")


def _unprivileged(scope: Construct, name: str) -> ecs.LinuxParameters:
    linux = ecs.LinuxParameters(scope, name, init_process_enabled=True)
    linux.drop_capabilities(ecs.Capability.ALL)
    return linux


def _health_check(target: str, *, start_seconds: int, retries: int) -> ecs.HealthCheck:
    # ECS ignores an image's own HEALTHCHECK, and the images have no curl.
    probe = f"import urllib.request as u; u.urlopen('http://127.0.0.1:{target}', timeout=2)"
    return ecs.HealthCheck(
        command=["CMD", "python", "-c", probe],
        interval=Duration.seconds(10),
        timeout=Duration.seconds(5),
        retries=retries,
        start_period=Duration.seconds(start_seconds),
    )
